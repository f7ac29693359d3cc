import pytest

from perfdoctor.record.facts import Timing
from tests.causes.scripted import ON_GPU, judge, live, pasted, settings
from tests.logs.served import finding, finish, launch
from tests.logs.served import turns as served

FORCED = "slot update_slots: forcing full prompt re-processing due to lack of cache data (likely due to SWA, see"
LONG = {"prompt_tokens": 4000}


def turns(*pairs):
    """Each pair is the tokens read and the whole prompt's."""
    return [Timing(read, read * 2.0, 100, 1000.0, request_tokens=whole) for read, whole in pairs]


def test_the_smaller_of_the_two_batches_is_raised():
    assert settings(judge("batch-too-small", pasted(n_batch=8, n_ubatch=8))) == [{"n_batch": 512}]
    assert settings(judge("batch-too-small", pasted(n_batch=2048, n_ubatch=16))) == [{"n_ubatch": 512}]
    both = pasted(n_batch=8, n_ubatch=8, origin={"n_ubatch": "flag"})
    assert settings(judge("batch-too-small", both)) == [{"n_batch": 512, "n_ubatch": 512}]
    assert (
        judge("batch-too-small", pasted("n_batch is less than GGML_KQ_MASK_PAD - increasing to 64")).status == "likely"
    )


def test_a_middling_batch_is_measured_and_not_accused():
    assert judge("batch-too-small", live(n_batch=128, run=LONG)).status == "possible"
    assert judge("batch-too-small", pasted(n_batch=128)) is None
    assert "long-prompt" in judge("batch-too-small", live(n_batch=128)).reason
    assert judge("batch-too-small", live(n_batch=512, n_ubatch=512, run=LONG)) is None
    assert judge("batch-too-small", pasted(n_batch=32, n_ctx=32)) is None


def test_experts_in_ram_search_larger_batches():
    case = live(n_batch=2048, n_ubatch=512, n_expert=128, n_cpu_moe=-1, run=LONG, **ON_GPU)
    assert settings(judge("batch-too-small", case)) == [{"n_ubatch": 2048}, {"n_ubatch": 1024}]


def test_a_bench_row_is_held_against_its_twin_only():
    twin, other = pasted(n_ubatch=1024, mmap=True, prompt_tps=900.0), pasted(n_ubatch=4096, mmap=False, prompt_tps=3e3)
    found = judge("batch-too-small", pasted(n_ubatch=256, mmap=True, prompt_tps=300.0, peers=[twin, other]))
    assert settings(found) == [{"n_ubatch": 1024}]


def test_reprocessing_costs_what_the_prompt_costs():
    long = judge("swa-reprocess", pasted(FORCED, timings=turns((4500, 4500))))
    assert (long.status, long.weight, settings(long)) == ("likely", pytest.approx(0.9), [{"swa_full": True}])
    short = judge("swa-reprocess", pasted(FORCED, timings=turns((20, 20))))
    assert short.status == "possible"
    assert short.settle


def test_a_full_window_is_not_offered_to_a_recurrent_model():
    assert judge("swa-reprocess", pasted(FORCED, "checkpoint (pos_min = 9, n_swa = 0, size = 60 MiB)")).changes == []


def test_a_growing_conversation_that_is_read_whole_misses_the_cache():
    assert judge("prompt-cache-miss", pasted(timings=turns((900, 900), (1200, 1200), (1500, 1500)))).status == "likely"
    unsized = turns((900, None), (1200, None), (1500, None))
    assert judge("prompt-cache-miss", pasted(timings=unsized)).status == "possible"
    assert judge("prompt-cache-miss", pasted("sim_best = 0.210 (> 0.100 thold), f_keep = 0.230")).settle
    assert settings(judge("prompt-cache-miss", pasted(cache_prompt=False))) == [{"cache_prompt": True}]


@pytest.mark.parametrize(
    "case",
    [
        pasted(timings=turns((9000, 9000))),
        pasted(timings=turns((900, 900), (300, 1200), (300, 1500))),
        pasted(timings=turns((9000, 9000), (400, 400), (5000, 5000))),
        pasted("sim_best = 0.400 (> 0.100 thold), f_keep = 1.000"),
        pasted("Llama.generate: 2100 prefix-match hit, remaining 30 prompt tokens"),
    ],
)
def test_cache_look_alikes(case):
    assert judge("prompt-cache-miss", case) is None


@pytest.mark.parametrize("cause", ["prompt-cache-miss", "swa-reprocess", "runaway-generation"])
def test_a_measured_run_is_not_blamed_for_our_own_requests(cause):
    timings = [Timing(900, 1800.0, 4000, 9000.0, request_tokens=900)] * 5
    assert judge(cause, pasted(FORCED, timings=timings))
    assert judge(cause, live(FORCED, timings=timings)) is None


@pytest.mark.parametrize(
    ("drafted", "accepted", "status"), [(900, 270, "likely"), (150, 20, "possible"), (900, 650, None), (8, 0, None)]
)
def test_draft_acceptance(drafted, accepted, status):
    found = judge("spec-decoding", pasted(timings=[Timing(drafted=drafted, accepted=accepted)]))
    assert getattr(found, "status", None) == status


def test_a_draft_model_is_measured_on_a_live_run():
    assert settings(judge("spec-decoding", live(draft_model="d.gguf"))) == [{"draft_model": None}]
    assert judge("spec-decoding", pasted(draft_model="d.gguf")) is None


@pytest.mark.parametrize(
    ("facts", "status"),
    [
        ({}, "possible"),
        ({"n_ctx": 4096}, "likely"),
        ({"model_name": "QwQ 32B"}, None),
        ({"command": "llama-cli -m m.gguf -n 4000"}, None),
        ({"host_app": "llama-bench"}, None),
    ],
)
def test_an_answer_of_thousands_of_tokens(facts, status):
    found = judge("runaway-generation", pasted(timings=[Timing(96, 100.0, 4000, 80_000.0)], **facts))
    assert getattr(found, "status", None) == status


def test_forced_re_reads_are_weighed_against_the_whole_wait():
    costly = finding("swa-reprocess", served((4000, 4000), (4400, 4400), (4800, 4800), similarity=0.9, forced=True))
    assert (costly.status, costly.seconds) == ("likely", pytest.approx(16.8))
    cached = served(*((4000 + 200 * at, 200) for at in range(30)), similarity=0.95)
    cheap = finding("swa-reprocess", cached, launch(99000, 300, similarity=0.5, forced=True), finish(99000, 300))
    assert cheap.status == "harmless" and "served from the cache" in cheap.summary


def test_a_miss_is_mended_by_its_kind():
    prompts = (4000, 4000), (4400, 4400), (4800, 4800)
    assert "cache_prompt" in finding("prompt-cache-miss", served(*prompts, similarity=0.9)).fix
    assert "start of the prompt" in finding("prompt-cache-miss", served(*prompts)).fix


def test_speculation_that_never_drafts():
    calls = "statistics ngram-mod: #calls(b,g,a) = 2 900 {0}, #gen drafts = {0}, #acc drafts = {0}\n".format
    off = "common_speculative_init: no implementations specified for speculative decoding\n"
    assert finding("speculation-unused", served((20, 20)), calls(0)).status == "likely"
    assert finding("speculation-unused", served((20, 20)), calls(0), calls(70)) is None
    assert finding("speculation-unused", off, served((20, 20))) is None
    assert "draft-simple" in finding("speculation-unused", "llama-server -m a.gguf -md d.gguf\n", off).fix
    head = finding("speculation-unused", "print_info: nextn_predict_layers = 1\n", off, served((20, 20)))
    assert (head.status, head.fix) == ("possible", "--spec-type draft-mtp") and head.open_reason


def test_drafting_is_turned_off_with_its_method():
    case = live(draft_model="d.gguf", other={"--spec-type": "draft-simple"})
    assert settings(judge("spec-decoding", case)) == [{"draft_model": None, "--spec-type": None}]
    assert settings(judge("spec-decoding", live(other={"--spec-type": "ngram-mod"}))) == [{"--spec-type": None}]
