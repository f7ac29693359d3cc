"""Small logs of a server at work, written from the events that a test describes."""

from datetime import datetime, timedelta

from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.record.finding import FLAGGED
from perfdoctor.record.recording import Recording
from tests.logs.samples import runs_of

START = datetime(2026, 3, 3, 23, 50)
IDLE = "srv  update_slots: all slots are idle\n"


def result_of(*parts):
    return diagnose(Recording("logs", runs=runs_of("".join(parts))))


def finding(cause, *parts):
    return next((each for each in result_of(*parts).findings if each.cause == cause), None)


def accused(*parts):
    return [each.cause for each in result_of(*parts).findings if each.status in FLAGGED]


def said(at, text, source="server"):
    return f"time={START + timedelta(seconds=at):%Y-%m-%dT%H:%M:%S.%f}+01:00 level=INFO source={source}.go:9 {text}\n"


def config(store="/usr/share/ollama/.ollama/models", version="0.24.0", **variables):
    given = " ".join(f"OLLAMA_{name}:{value}" for name, value in {"KEEP_ALIVE": "5m0s", **variables}.items())
    return said(0, f'msg="server config" env="map[{given} OLLAMA_MODELS:{store}]"', "routes") + said(
        0, f'msg="Listening on 127.0.0.1:11434 (version {version})"', "routes"
    )


def load(at, seconds=20.0, model="aa", context=4096, slots=1):
    """A load that begins then. Ollama announces its end once for each request that waits."""
    command = f"/bin/ollama runner --model /m/sha256-{model} --ctx-size {context} --parallel {slots} --port 4000"
    ended = said(at + seconds, f'msg="llama runner started in {seconds:.2f} seconds"')
    return said(at, f'msg="starting llama server" cmd="{command}"') + 2 * ended


def request(start, end, route="chat", status=200):
    minutes, seconds = divmod(end - start, 60)
    took = f"{minutes:.0f}m{seconds:.0f}s" if minutes else f"{seconds:.6f}s"
    stamp = f"{START + timedelta(seconds=end):%Y/%m/%d - %H:%M:%S}"
    return f'[GIN] {stamp} | {status} | {took:>13} |       127.0.0.1 | POST     "/api/{route}"\n'


def visit(at, **options):
    """A request that waits 20 s for its model, and is answered in 5."""
    return load(at, **options) + request(at, at + 25)


def launch(task, whole, slot=0, similarity=None, forced=False):
    head = f"id {slot:2} | task {task} |"
    how = "LRU, t_last = -1" if not similarity else f"LCP similarity, sim_best = {similarity:.3f} (> 0.100 thold)"
    return (
        f"slot get_availabl: id {slot:2} | task -1 | selected slot by {how}\n"
        f"slot launch_slot_: {head} processing task\n"
        f"slot update_slots: {head} new prompt, n_ctx_slot = 32768, n_keep = 0, task.n_tokens = {whole}\n"
    ) + forced * f"slot update_slots: {head} forcing full prompt re-processing due to lack of cache data\n"


def finish(task, whole, read=None, generated=100, slot=0, rate=50.0):
    """Prompts are read at 500 t/s."""
    head, read = f"id {slot:2} | task {task} |", whole if read is None else read
    return (
        f"slot print_timing: {head} \n"
        f"prompt eval time = {2 * read:10.2f} ms / {read:5} tokens "
        "(    2.00 ms per token,   500.00 tokens per second)\n"
        f"       eval time = {1000 * generated / rate:10.2f} ms / {generated:5} tokens "
        f"({1000 / rate:8.2f} ms per token, {rate:8.2f} tokens per second)\n"
        f"slot      release: {head} stop processing: n_tokens = {whole + generated - 1}, truncated = 0\n"
    )


def turns(*prompts, generated=100, **how):
    """Each is the whole prompt and the part of it that was read. All but the first are launched `how`."""
    return "".join(
        launch(1000 * at, whole, **(how if at else {})) + finish(1000 * at, whole, read, generated) + IDLE
        for at, (whole, read) in enumerate(prompts)
    )


def swap(at, text):
    return f"Mar 03 10:{at // 60:02}:{at % 60:02} box llama-swap[7]: [INFO] {text}\n"


def swapped_in(at, model, seconds=12):
    asked = f'Request 192.0.2.7 "POST /v1/chat/completions HTTP/1.1" 200 600 "curl/8" {seconds + 1}.0s'
    return swap(at + seconds, f"<{model}> Health check passed on http://localhost:9/health") + swap(
        at + seconds + 1, asked
    )
