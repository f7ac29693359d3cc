"""A worker inside the user's own script: Python 3.8 or later.

The script runs as far as its first request. That call never returns: perfdoctor's requests are answered from inside it,
by the script's own Llama(), with its callbacks, and their text goes to the loop that reads its stream.
"""
# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs

import io
import itertools
import os
import sys
import threading
import time

import users_script  # type: ignore[import-not-found]
from worker import Worker  # type: ignore[import-not-found]

PATIENCE = 3  # seconds, for the script to ask for the next chunk
LONGEST_ANSWER = 1024  # tokens, where the script sets no limit


class ScriptWorker(Worker):  # type: ignore[misc]
    def __init__(self):
        super().__init__()
        _, self.wanted = self.next_order()
        self.loaded = None  # the reply to the order to load, which is held back until the script has made its call
        self.texts = None  # of the answers, from the first request on
        self.answering_in = None  # the thread whose calls of the model are our own
        self.callbacks = []
        self.left_out = []
        self.seconds = {}  # by callback, in the latest answer
        self.loop_seconds = []  # that the script's loop took for each chunk
        self.is_read = False  # whether that loop gets the chunks
        self.handed_over = None  # when it got the chunk that it has not come back from
        self.turn = threading.Lock()

    def step_in(self, llama):
        """Put ourselves between the script and the binding's class."""
        initialise, numbers = llama.__init__, itertools.count()

        def made(model, *args, **kwargs):
            if next(numbers) != self.wanted["model_number"]:
                initialise(model, *args, **kwargs)
                return
            given = users_script.by_name(initialise, args, kwargs)
            code = {name: value for name, value in given.items() if not users_script.is_plain(value)}
            for name, value in self.wanted["env"].items():
                os.environ.pop(name, None)
                os.environ.update({} if value is None else {name: value})
            keywords = dict(self.wanted["keywords"])
            # The script sets its own cache, unless an experiment has taken that out.
            has_cache = keywords.pop("cache", None)
            self.loaded = self.load_into(model, initialise, {**code, **keywords})
            if not has_cache:
                model.set_cache = lambda cache: None

        llama.__init__ = made
        for name in users_script.CALLS:
            setattr(llama, name, self.stand_in(getattr(llama, name)))

    def stand_in(self, function):
        def called(model, *args, **kwargs):
            if model is not self.llama or self.answering_in == threading.get_ident():
                return function(model, *args, **kwargs)
            if self.texts is not None:
                self.answer_alone()
            given = users_script.by_name(function, args, kwargs)
            self.callbacks = users_script.callbacks_in(given)
            self.texts = self.serve()
            self.tell({"done": {**self.loaded, "settings": self.settings()}})
            if not given.get("stream") and function.__name__ != "generate":
                self.answer_alone()
            most = given.get("max_tokens") or 0
            return self.stream(function.__name__, most if most > 0 else LONGEST_ANSWER)

        called.__wrapped__ = function
        return called

    def stream(self, call, most):
        """Give the script's loop one answer's worth of chunks. A loop whose work grows would overstate it on more."""
        self.is_read = True
        threading.Thread(target=self.watch_the_loop, daemon=True).start()
        try:
            while len(self.loop_seconds) < most:
                text = self.next_text()
                if self.wanted["loop"] not in self.left_out:
                    began = self.handed_over = time.perf_counter()
                    yield self.chunk(call, text)
                    self.take_back()
                    self.loop_seconds.append(time.perf_counter() - began)
                    self.count(self.wanted["loop"], self.loop_seconds[-1])
        finally:
            self.answer_alone()

    def take_back(self):
        """Go on answering in this thread, or stop it for good if another has taken over."""
        with self.turn:
            self.handed_over = None

    def watch_the_loop(self):
        """A script that has left its loop, but keeps the stream, may never come back to it."""
        while self.is_read:
            time.sleep(1)
            with self.turn:
                if self.handed_over and time.perf_counter() - self.handed_over > PATIENCE:
                    self.serve_to_the_end()

    def chunk(self, call, text):
        """Return the text in the shape that the script's call gives."""
        if call == "generate":
            return int(self.llama.input_ids[self.llama.n_tokens - 1])
        is_chat = call == "create_chat_completion"
        choice = {"index": 0, "logprobs": None, "finish_reason": None}
        choice.update({"delta": {"content": text}} if is_chat else {"text": text})
        kind = "chat.completion.chunk" if is_chat else "text_completion"
        return {"id": "perfdoctor", "object": kind, "created": 0, "model": self.llama.model_path, "choices": [choice]}

    def answer_alone(self):
        self.take_back()
        self.serve_to_the_end()

    def serve_to_the_end(self):
        """Serve to the end without the script's loop, waiting as long after each chunk as the loop did."""
        self.is_read = False
        waits = itertools.cycle(self.loop_seconds or [0.0])
        while True:
            self.next_text()
            if self.wanted["loop"] and self.wanted["loop"] not in self.left_out:
                seconds = next(waits)
                wait(seconds)
                self.count(self.wanted["loop"], seconds)

    def next_text(self):
        self.answering_in = threading.get_ident()
        text = next(self.texts, None)
        self.answering_in = None
        if text is None:
            os._exit(0)
        return text

    def answer(self, body):
        self.left_out, self.seconds = body.get("left_out", []), {}
        body = dict(body)
        lists = self.binding.LogitsProcessorList, self.binding.StoppingCriteriaList
        for kind, as_list in zip(users_script.CALLBACKS, lists):  # noqa: B905 (Python 3.8)
            timed = [self.timed(*each) for each in self.callbacks if each[1] == kind and each[0] not in self.left_out]
            body.update({kind: as_list(timed)} if timed else {})
        done = yield from super().answer(body)
        done["callback_seconds"] = self.seconds
        done["loop_was_not_read"] = bool(self.wanted["loop"]) and not self.is_read and not self.loop_seconds
        return done

    def timed(self, name, kind, place, function):
        def users_callback(*args):
            began = time.perf_counter()
            result = function(*args)
            self.count(name, time.perf_counter() - began)
            # The workload decides how long an answer is.
            return False if kind == "stopping_criteria" else result

        return users_callback

    def count(self, name, seconds):
        self.seconds[name] = self.seconds.get(name, 0.0) + seconds


def wait(seconds):
    """Pass the time. The system's sleep is too coarse for the last millisecond."""
    until = time.perf_counter() + seconds
    if seconds > 0.002:
        time.sleep(seconds - 0.001)
    while time.perf_counter() < until:
        pass


def main():
    worker = ScriptWorker()
    run = users_script.enter(worker.wanted["words"])
    # What the script prints may be private, and what it asks for gets the answer that it got when it was first run.
    with open(os.devnull, "r+") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)
    sys.stdin = io.TextIOWrapper(io.BytesIO(b"Hello\n" * 3))
    try:
        import llama_cpp

        worker.step_in(llama_cpp.Llama)
        run()
        raise RuntimeError("the script ended without calling its model")
    except BaseException as error:
        if worker.texts is None:
            worker.fail(error)
            return
    worker.answer_alone()


if __name__ == "__main__":
    main()
