"""Where the micro-batch decides what a run accepts or answers, and not only how fast."""

from perfdoctor.state.case import Case

# As keys of Facts.other. A router's models are not known until they are asked for.
_PROJECTOR = ("-mm", "--mmproj", "-mmu", "--mmproj-url", "clip_model_path", "chat_handler")
_ENCODER = ("--embedding", "--embeddings", "--rerank", "--reranking", "--pooling", "embedding")
_ROUTER = ("--models-dir", "--models-preset")


def reads_inputs_whole(case: Case) -> bool:
    """Return whether an image, or a text to embed or rank, may have to fit in one micro-batch.

    A smaller one then refuses the text, or gives the image fewer tokens.
    """
    typed = any(case.facts.other.get(name) for name in (*_PROJECTOR, *_ENCODER, *_ROUTER))
    encodes = case.profile is not None and case.profile.task != "generate"
    return typed or encodes or bool(case.log.projector or case.log.not_causal)


def micro_batch(case: Case) -> int | None:
    """Return the tokens that are computed at once: the micro-batch is cut down to the batch."""
    return min(filter(None, (case.facts.n_ubatch, case.facts.n_batch)), default=None)


def cost_of_micro_batch(case: Case, size: int) -> str | None:
    """Return what a micro-batch of this size would change besides the speed, or None if nothing."""
    now = micro_batch(case)
    if now and size < now and reads_inputs_whole(case):
        return f"an image or a text that is read in one piece gets {size:,} tokens, and no longer {now:,}"
    if now and size > now and case.log.image_capped:
        return f"an image gets more than {now:,} tokens, which changes the answers"
    return None
