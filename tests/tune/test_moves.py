"""No move gives up capacity or changes the answers, unless the user allows it."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdoctor.causes.evidence.slots import capacity_of
from perfdoctor.record.change import Change
from perfdoctor.record.facts import Buffer, Facts, Said
from perfdoctor.record.host import Host
from perfdoctor.record.profile import Profile
from perfdoctor.record.result import RunSummary
from perfdoctor.state.case import Case
from perfdoctor.tune.guard import is_safe_unfilled, what_is_lost
from perfdoctor.tune.knobs import pinned
from perfdoctor.tune.line import Line
from perfdoctor.tune.moves.choice import open_moves
from perfdoctor.tune.moves.move import Move, Standing

HOST = Host("linux", logical_cpus=8, physical_cores=8, ram_mib=16384, available_mib=10000)
UNIFIED = "llama_context: kv_unified = true"
FOUR_CLIENTS, OWN_TEXT = Profile(clients=4), Profile(prompt="my own text")


def case_of(*said, engine="llama-server", profile=None, **facts):
    defaults = {"n_ctx": 4096, "n_batch": 2048, "n_ubatch": 512, "flags": ["--fit", "--kv-unified"]}
    known = Facts(**defaults | facts, origin={"n_ctx": "log"}, said=[Said(text) for text in said])
    return Case(RunSummary("mine", engine, facts=known), host=HOST, profile=profile)


def in_ram(model=4000, kv=500, compute=300):
    return [Buffer("CPU", "model", model), Buffer("CPU", "kv", kv), Buffer("CPU", "compute", compute)]


def changes_in(case, allow=()):
    """Return, by knob, what the user would type for its most promising move."""
    standing = Standing(case, lambda change: not change.touched & pinned([], allow), 128, allow=allow)
    return {move.knob: Line(case).then(move).change for move in reversed(open_moves(standing, 0.5, False))}


@pytest.mark.parametrize(
    ("said", "facts", "typed"),
    [
        ([], {"n_parallel": 1}, {"n_ctx": 32768}),
        ([], {"n_parallel": 1, "flags": []}, {"n_ctx": 32768}),
        ([], {"n_parallel": 2}, {"n_ctx": 16384}),
        ([UNIFIED], {"n_parallel": 1}, {"n_ctx": 32768}),
        ([UNIFIED], {"n_parallel": 4}, {"n_ctx": 8192, "--kv-unified": True}),
        ([UNIFIED], {"n_parallel": 4, "flags": ["--kv-unified"]}, {"n_ctx": 8192}),
        (["the slot context (4096) exceeds the training context of the model (1024) - capping"], {}, {"n_ctx": 8192}),
        ([], {"engine": "ollama", "host_app": "ollama", "n_parallel": 2}, {}),
    ],
)
def test_the_context_grows_with_the_slots(said, facts, typed):
    changes = changes_in(case_of(*said, profile=Profile(clients=8), **facts))
    assert changes["slots"].settings == {"n_parallel": 8, **typed}


@given(st.integers(256, 2**17), st.integers(1, 8), st.integers(1, 24), st.booleans())
def test_any_line_with_more_slots_holds_as_much_alone_and_together(context, slots, more, unified):
    old = case_of(*[UNIFIED] * unified, n_ctx=context, n_parallel=slots, profile=Profile(clients=slots + more))
    typed = changes_in(old)["slots"].settings
    new = case_of(*[UNIFIED] * ("--kv-unified" in typed), n_ctx=typed["n_ctx"], n_parallel=typed["n_parallel"])
    assert typed["n_ctx"] // typed["n_parallel"] >= context // slots
    assert capacity_of(new).alone >= (context if unified else context // slots)
    assert what_is_lost(old, new, []) is None


def test_slots_whose_cache_would_not_fit_in_ram_share_one_only_when_allowed():
    case = case_of(n_parallel=1, buffers=in_ram(kv=3000), profile=FOUR_CLIENTS)
    assert "slots" not in changes_in(case)
    assert changes_in(case, ["context"])["slots"].settings == {"n_parallel": 4, "n_ctx": 4096, "--kv-unified": True}
    assert "slots" not in changes_in(replace(case, profile=Profile(clients=4, depth=3000)), ["context"])


def test_a_shorter_context_and_more_slots_give_each_slot_that_context():
    slots = Move("slots", 4, 1, Change({"n_parallel": 4}), 1.0)
    shorter = Move("context", 4096, 16384, Change({"n_ctx": 4096}), 0.3)
    line = Line(case_of(n_ctx=16384)).then(slots).then(shorter)
    assert line.change.settings == {"n_parallel": 4, "n_ctx": 16384}
    assert line.without("slots").change.settings == {"n_ctx": 4096}
    assert line.without("context").change.settings == {"n_parallel": 4, "n_ctx": 65536}


@pytest.mark.parametrize(
    "case",
    [
        case_of(other={"--mmproj": "eyes.gguf"}),
        case_of("srv load_model: loaded multimodal model, 'downloaded.gguf'"),
        case_of("clip_ctx: CLIP using CPU backend", engine="ollama", host_app="ollama"),
        case_of(other={"clip_model_path": "eyes.gguf"}, engine="python-server"),
        case_of(other={"embedding": True}, engine="python-server"),
        case_of("llama_context: causal_attn = 0"),
        case_of(profile=Profile(task="embed")),
        case_of(profile=Profile(task="rerank")),
    ],
)
def test_the_micro_batch_shrinks_only_when_allowed_where_inputs_are_read_whole(case):
    assert changes_in(case_of())["batch"].settings == {"n_ubatch": 64}
    assert "batch" not in changes_in(case)
    assert changes_in(case, ["context"])["batch"].settings == {"n_ubatch": 64}


def test_the_micro_batch_grows_beside_a_projector_unless_images_would_be_read_otherwise():
    projector, capped = {"--mmproj": "eyes.gguf"}, "cap image_max_tokens (original=1120) to 64 (n_ubatch = 64)"
    assert changes_in(case_of(n_ubatch=64, other=projector))["batch"].settings == {"n_ubatch": 512}
    assert "batch" not in changes_in(case_of(capped, n_ubatch=64, other=projector))


@pytest.mark.parametrize("engine", ["python", "python-server"])
def test_prompt_lookup_in_the_binding_comes_with_room_for_all_logits(engine):
    lookup = {"draft_model": "prompt-lookup-decoding"}

    def binding(**facts):
        return case_of(engine=engine, profile=OWN_TEXT, n_vocab=128_000, buffers=in_ram(), **facts)

    assert "speculation" not in changes_in(binding(logits_all=False))
    assert changes_in(binding(logits_all=False), ["logits-all"])["speculation"].settings == lookup | {
        "logits_all": True
    }
    assert "speculation" not in changes_in(binding(logits_all=False, n_ctx=32768), ["logits-all"])
    assert changes_in(binding(logits_all=True))["speculation"].settings == lookup


def test_requests_for_probabilities_get_no_drafts():
    assert "speculation" in changes_in(case_of(profile=OWN_TEXT))
    assert "speculation" not in changes_in(case_of(profile=OWN_TEXT, n_probs=5))


@pytest.mark.parametrize(
    ("start", "trial", "setting", "loss"),
    [
        (case_of(), case_of(UNIFIED, n_parallel=4), "context", "each holds 1,024 tokens, and no longer 4,096"),
        (case_of(UNIFIED, n_parallel=4), case_of(n_parallel=8, n_ctx=8192), "context", "from 4,096 to 1,024"),
        (case_of("clip_ctx: CLIP using CUDA0"), case_of(n_batch=256), "context", "gets 256 tokens"),
        (case_of(cache_type_k="f16"), case_of(cache_type_k="q4_0"), "cache-type", "from f16 to q4_0"),
    ],
)
def test_what_an_engine_gives_up_by_itself_is_seen_after_the_load(start, trial, setting, loss):
    assert loss in what_is_lost(start, trial, [])
    assert what_is_lost(start, trial, [setting]) is None


@pytest.mark.parametrize(
    ("settings", "facts", "is_safe"),
    [
        ({"n_threads": 4}, {"buffers": [Buffer("CUDA0", "model", 4000)]}, True),
        ({"n_ubatch": 512}, {"buffers": in_ram()}, True),
        ({"n_ubatch": 512}, {"buffers": in_ram(compute=6000)}, False),
        ({"n_ubatch": 512}, {"buffers": in_ram(), "logits_all": True, "n_vocab": 256_000}, False),
        ({"n_ubatch": 512}, {"buffers": [*in_ram(), Buffer("CUDA0", "compute", 300)]}, False),
        ({"n_ubatch": 512}, {}, False),
        ({"--spec-type": "ngram-simple"}, {"buffers": in_ram()}, False),
    ],
)
def test_a_line_is_safe_without_a_fill_only_if_its_load_shows_all_that_it_needs(settings, facts, is_safe):
    assert is_safe_unfilled(case_of(**facts), Change(settings)) == is_safe
