"""Plays Ollama 0.32, whose runner is the real llama-server that STAND_IN_RUNNER names, over a real store."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

VERSION = "0.32.15"
STORE = Path(os.environ.get("OLLAMA_MODELS", ""))
SLOTS, CONTEXT = (int(os.environ.get(f"OLLAMA_{k}", v)) for k, v in [("NUM_PARALLEL", 1), ("CONTEXT_LENGTH", 4096)])
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
runner = {}


def log(source, message):
    print(f"time={datetime.now().astimezone().isoformat()} level=INFO source={source} msg={message}", file=sys.stderr)


def models():
    found = {}
    for manifest in STORE.glob("manifests/*/library/*/*"):
        layers = json.loads(manifest.read_text())["layers"] or []
        blobs = {
            each["mediaType"].split(".")[-1]: STORE / "blobs" / each["digest"].replace(":", "-") for each in layers
        }
        if "model" in blobs:
            found[f"{manifest.parent.name}:{manifest.name}"] = blobs["model"], json.loads(blobs["params"].read_text())
    return found


def unload():
    if runner:
        runner["process"].kill()
        runner.pop("process").wait()
        runner.clear()


def load(name, options):
    context, batch = options.get("num_ctx", CONTEXT), options.get("num_batch", 512)
    flags = ["--model", models()[name][0], "-c", context * SLOTS, "-np", SLOTS, "-b", batch, "-ub", batch]
    flags += ["-t", options["num_thread"], "--log-verbosity", 4, "--no-log-prefix", "--no-log-timestamps", "--no-mmap"]
    if runner.get("flags") == flags:
        return
    unload()
    with socket.create_server(("127.0.0.1", 0)) as held:
        port = held.getsockname()[1]
    words, began = list(map(str, [os.environ["STAND_IN_RUNNER"], *flags, "--port", port])), time.monotonic()
    log("llama_server.go:400", f'"starting llama-server" cmd="{" ".join(words)}"')
    runner.update(process=subprocess.Popen(words), flags=flags, url=f"http://127.0.0.1:{port}", name=name, ctx=context)
    while runner["process"].poll() is None:
        try:
            DIRECT.open(runner["url"] + "/health").close()
            break
        except OSError:
            time.sleep(0.02)
    log("llama_server.go:1200", f'"llama-server started in {time.monotonic() - began:.2f} seconds"')


def generate(body):
    name, began = body["model"], time.monotonic_ns()
    options = models()[name][1] | body.get("options", {})
    load(name, options)
    last = {"response": "", "done": True, "load_duration": time.monotonic_ns() - began}
    if body.get("prompt"):
        asked = {"prompt": body["prompt"], "stream": True, "n_predict": options["num_predict"]}
        asked |= {key: options[key] for key in ("top_k", "seed") if key in options}
        with DIRECT.open(runner["url"] + "/completion", json.dumps(asked).encode()) as stream:
            for event in (json.loads(line[6:]) for line in stream if line.startswith(b"data: ")):
                if event["content"]:
                    yield {"response": event["content"], "done": False}
        took = event["timings"]
        last |= {"done_reason": "length", "eval_count": took["predicted_n"]}
        last |= {"eval_duration": int(took["predicted_ms"] * 1e6), "prompt_eval_duration": int(took["prompt_ms"] * 1e6)}
        last |= {"prompt_eval_count": took["prompt_n"] + took["cache_n"]}
    if str(body.get("keep_alive", os.environ.get("OLLAMA_KEEP_ALIVE"))) == "0":
        unload()
    yield last | {"total_duration": time.monotonic_ns() - began}


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, events):
        self.send_response(200 if events else 404)
        self.end_headers()
        for event in events or [{"error": "not found"}]:
            self.wfile.write(json.dumps(event).encode() + b"\n")

    def do_GET(self):
        ends = (datetime.now(timezone.utc) + timedelta(minutes=5)).isoformat()
        held = {"size": 9 << 20, "size_vram": 0, "context_length": runner.get("ctx"), "expires_at": ends}
        told = {
            "/": {},
            "/api/version": {"version": VERSION},
            "/api/tags": {"models": [{"name": n, "size": blob.stat().st_size} for n, (blob, _) in models().items()]},
            "/api/ps": {"models": [{"name": runner["name"], **held}] if runner else []},
        }
        self.answer([told[self.path]] if self.path in told else None)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body["model"] = body["model"].removesuffix(":local")
        if self.path == "/api/generate":
            return self.answer(generate(body))
        blob, parameters = models()[body["model"]]
        listed = "\n".join(f"{name:30} {value}" for name, value in parameters.items())
        return self.answer([{"modelfile": f"FROM {blob}\n", "parameters": listed, "capabilities": ["completion"]}])


if sys.argv[1:] == ["--version"]:
    print(f"Warning: could not connect to a running Ollama instance\nWarning: client version is {VERSION}")
else:
    host, port = os.environ["OLLAMA_HOST"].split(":")
    given = " ".join(f"{name}:{value}" for name, value in sorted(os.environ.items()) if name.startswith("OLLAMA_"))
    log("routes.go:1900", f'"server config" env="map[{given}]"')
    log("routes.go:1960", f'"Listening on {host}:{port} (version {VERSION})"')
    log("types.go:50", '"inference compute" id=cpu library=cpu compute="" name=cpu total="16.0 GiB"')
    ThreadingHTTPServer((host, int(port)), Handler).serve_forever()
