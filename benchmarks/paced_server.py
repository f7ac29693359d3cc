"""An OpenAI-compatible server of known speed, which claims to be ten times as fast."""

import contextlib
import json
import multiprocessing
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Pace:
    tps: float = 100.0
    first_token_seconds: float = 0.05
    tokens_a_chunk: int = 1
    usage: bool = True
    chat_only: bool = False
    api_key: str | None = None
    bodies: list[dict] = field(default_factory=list)

    def now(self) -> float:
        return time.perf_counter()

    def deliver(self, at: float, write) -> None:
        time.sleep(max(0.0, at - self.now()))
        write()

    def refusal(self) -> tuple[int, dict[str, str]] | None:
        """A status and headers for this prompt, in place of an answer."""
        return None

    def lines(self, tokens: int, chat: bool):
        for seconds, event in _events(self, tokens, chat):
            yield seconds, f"data: {json.dumps(event)}\n\n".encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


def paced_server(pace: Pace) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def log_message(self, *_) -> None:
            pass

        def admit(self, paths: list[str]) -> bool:
            allowed = pace.api_key is None or self.headers["Authorization"] == f"Bearer {pace.api_key}"
            self.send_response(status := 401 if not allowed else 200 if self.path in paths else 404)
            self.end_headers()
            return status == 200

        def do_GET(self) -> None:
            if self.admit(["/v1/models"]):
                self.wfile.write(b'{"data": [{"id": "paced"}]}')

        def do_POST(self) -> None:
            began, body = pace.now(), json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if refusal := pace.refusal():
                self.send_response(refusal[0])
                for header in refusal[1].items():
                    self.send_header(*header)
                self.end_headers()
            elif self.admit(["/v1/chat/completions", *([] if pace.chat_only else ["/v1/completions"])]):
                pace.bodies.append(body)
                for seconds, line in pace.lines(body["max_tokens"], "messages" in body):
                    pace.deliver(began + seconds, lambda line=line: self.wfile.write(line))

    return _Server(("127.0.0.1", 0), Handler)


@contextlib.contextmanager
def in_its_own_process(pace: Pace):
    """Yields its URL."""
    ports = multiprocessing.Queue()
    server = multiprocessing.Process(target=_serve, args=(pace, ports), daemon=True)
    server.start()
    try:
        yield f"http://127.0.0.1:{ports.get(timeout=60)}"
    finally:
        server.terminate()


def _serve(pace: Pace, ports) -> None:
    server = paced_server(pace)
    ports.put(server.server_port)
    server.serve_forever()


def _events(pace: Pace, tokens: int, chat: bool):
    if chat:
        yield 0.0, {"choices": [{"delta": {"role": "assistant", "content": ""}}]}
    for done in range(0, tokens, pace.tokens_a_chunk):
        count = min(pace.tokens_a_chunk, tokens - done)
        text = "".join((" a", " word", " token", " of")[(done + i) * 7 % 5 % 4] for i in range(count))
        seconds = pace.first_token_seconds + (done + count - 1) / pace.tps
        yield seconds, {"choices": [{"delta": {"content": text}} if chat else {"text": text}]}
    last = {"choices": [{"finish_reason": "length"}], "timings": {"predicted_per_second": pace.tps * 10}}
    yield seconds, last | ({"usage": {"completion_tokens": tokens, "prompt_tokens": 5}} if pace.usage else {})
