"""What the same evidence means for another build, or under other clients' requests."""

from perfdoctor.record.facts import Buffer, Device, Timing
from tests.causes.scripted import judge, live, pasted

CLAIMED = {
    "quotes": {"layers_offloaded": ["load_tensors: offloaded 5/5 layers to GPU"]},
    "layers_offloaded": 5,
    "layers_total": 5,
    "buffers": [Buffer("CPU_Mapped", "model", 900), Buffer("CPU", "kv", 64)],
}
WATCHED = {"prompt_tokens": None}


def test_a_recent_binary_offloads_without_being_asked():
    assert judge("cpu-only-build", pasted(build=4000, **CLAIMED)).status == "likely"
    assert judge("cpu-only-build", pasted(build=9000, **CLAIMED)).status == "possible"
    assert judge("cpu-only-build", pasted("fitting params to device memory", **CLAIMED)).status == "possible"
    assert judge("cpu-only-build", pasted(build=9000, command="llama-cli -m a.gguf", **CLAIMED)) is None
    asked = pasted(build=9000, gpu_layers=99, origin={"gpu_layers": "flag"}, **CLAIMED)
    assert judge("cpu-only-build", asked).status == "likely"


def test_a_doubtful_build_number_dates_nothing():
    facts = {"build": 1200, "command": "llama-cli -m a.gguf", "devices": [Device("CUDA")]}
    assert judge("ngl-zero", pasted(**facts)).status == "likely"
    assert judge("ngl-zero", pasted(build_doubtful=True, **facts)) is None


def test_cache_misses_count_under_watch_and_not_under_our_own_prompts():
    timings = [Timing(prompt_tokens=size, request_tokens=size, prompt_ms=size) for size in (2000, 2200, 2400)]
    forced = "forcing full prompt re-processing due to lack of cache data"
    for cause in ("prompt-cache-miss", "swa-reprocess"):
        assert judge(cause, live(forced, timings=timings, run=WATCHED)).status == "likely"
        assert judge(cause, live(forced, timings=timings)) is None


def test_ollama_with_no_room_for_a_layer():
    line = 'msg="not enough vram available, falling back to CPU only"'
    assert "no room" in judge("ngl-zero", pasted(line, host_app="ollama")).summary
    assert judge("ngl-zero", pasted(line, host_app="ollama", layers_offloaded=33, layers_total=33)) is None


def test_a_missing_gpu_library_is_no_choice_of_zero_layers():
    lines = ("msg=offload library=cuda layers.offload=25", "failed to load /usr/lib/ollama/libggml-cuda.so")
    case = pasted(*lines, host_app="ollama", layers_offloaded=0, layers_total=25, backends=["CUDA"])
    assert judge("backend-lib-missing", case).status == "likely"
    assert judge("ngl-zero", case) is None


def test_a_full_gpu_is_no_missing_library():
    estimate = "msg=offload library=cuda layers.requested=-1 layers.model=33 layers.offload=0"
    facts = {"host_app": "ollama", "layers_offloaded": 0, "buffers": CLAIMED["buffers"]}
    case = pasted(estimate, "load_backend: loaded CPU backend from libggml-cpu-haswell.so", **facts)
    assert judge("backend-lib-missing", case) is None
    assert "no room" in judge("ngl-zero", case).summary
