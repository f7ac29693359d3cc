"""What happened to requests."""

from perfdoctor.logs.rules.signs.sign import LogLines, pair, sign, valued, whole


class Serving(LogLines):
    old_timers = sign("llama_print_timings")
    sampling_time = sign("sampl(e|ing) time =")
    total_time = sign("total time =")
    tokens_timed = valued(r"eval time = .*/ (\d+) (runs|tokens)", whole)
    image_ms = valued(r"(?:image|slice) encoded in (\d{1,9})", whole)
    acceptance = sign(r"draft acceptance|\baccept = ")
    batch_raised = sign("n_batch is less than GGML_KQ_MASK_PAD")
    # Bindings of 2023 and 2024 print each grammar that they parse.
    grammar = sign("from_string grammar:|^root ::= ")
    looped = sign("token repeat limit reached")
    interactive_mode = sign("interactive mode")
    maybe_interactive = sign("(?i)interactive")

    prompts_begun = valued(r"Processing Prompt (?:\[\w{1,8}\] )?\(\d{1,9} / (\d{1,9}) tokens", whole)
    prefix_hit = sign("prefix-match hit")
    cached_and_read = valued(r"(\d+) prefix-match hit, remaining (\d+) prompt tokens", pair)
    share_kept = valued(r"sim_best = (\d\.\d+).*f_keep = (\d\.\d+)", lambda found: max(map(float, found.groups())))
    reprocessed = sign("forcing full prompt re-?processing|partial kv removal not supported")
    checkpoint_erased = sign("erased invalidated context checkpoint")
    cache_dropped = valued(r"erased invalidated context checkpoint.*n_tokens = (\d{1,9}).*pos_next = 0,", whole)
    recurrent = sign(r"n_swa = 0\b|llama_memory_recurrent|RS buffer size|partial kv removal")
    unified_cache = sign("kv_unified ?= '?true")
    slot_capped = valued(
        r"(?:exceeds the training context of the model|context \(\d+\) to --kv-unified-per-slot) \((\d{1,9})\)", whole
    )
    projector = sign("loaded multimodal model|CLIP using|clip_model_load")
    image_capped = sign("cap image_max_tokens")
    not_causal = sign(r"causal[ _]attn = 0")
    too_long = sign(
        "truncating input prompt|input truncated|exceeds (the available )?context|context shift[, ]|hit - shift"
    )
    history_trimmed = sign("truncating (input|native chat) messages")

    load_ended = sign(r"started in \d|Health check passed|exiting sleeping state")
    unloaded = sign(
        "expiring to unload|expire immediately|msg=reloading|evicting|max runners achieved|TTL of|removing LRU"
        "|server is entering sleeping|changing loaded model"
    )
    deferred = sign("defer task")
    one_slot_only = sign("does not currently support parallel requests")
    cache_full = sign("Context size has been exceeded|failed to find free space in the KV cache")
    ngram_drafts = sign(r"\bngram[\w-]{0,20}: #calls.*#gen drafts = [1-9]")
    queue_full = sign("maximum pending requests exceeded")

    draft_calls = valued(r"#calls(?:\(b,g,a\) = \d+| =) (\d{1,12})\D.{0,30}?#gen drafts = (\d{1,12})", pair, "drafts")
    drafting_refused = sign("speculative decoding not supported|failed to initialize speculative")
    drafting_off = sign(
        "no implementations specified for spec|speculative decoding not supported|failed to initialize speculative",
        "implementations",
    )
    draft_head = valued(r"(?:nextn_predict_layers(?: u32)?|n_layer_nextn) = (\d{1,3})", whole)
    draft_head_ignored = sign(r"unused tensor blk\.\d+\.nextn\.", "nextn")

    state_saved = sign(r"Llama\.save_state|_create_completion: cache save|Using (ram|disk) cache with size")
