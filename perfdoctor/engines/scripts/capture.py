"""Runs the user's script as far as its first request, and reports the arguments. Python 3.8 or later.

The model is loaded only if the script needs it before then, to count tokens for instance.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs

import inspect
import json
import os
import runpy
import sys
import threading

MARK = "perfdoctor captured: "
CALL_SECONDS = 10  # a script that is a server makes no request by itself
VARIABLES = ("GGML_", "LLAMA_", "CUDA_", "HIP_", "ROCR_", "HSA_", "OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_")
CALLS = ("__call__", "create_completion", "create_chat_completion", "generate")


def plain(value):
    """The value as JSON holds it. TypeError for one that cannot be replayed."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(getattr(value, "_grammar", None), str):
        return value._grammar
    if type(value).__name__ == "LlamaPromptLookupDecoding":
        return {"prompt_lookup": {"max_ngram_size": value.max_ngram_size, "num_pred_tokens": value.num_pred_tokens}}
    return json.loads(json.dumps(value))


class Capture:
    def __init__(self, llama):
        self.found = {"keywords": None, "request": {}, "lost": [], "env": {}}
        self.environment = dict(os.environ)
        self.report = os.fdopen(os.dup(1), "w")
        self.ending = threading.Lock()
        self.load, self.timer = llama.__init__, None
        llama.__init__ = lambda model, *args, **kwargs: self.made(model, args, kwargs)
        llama.__getattr__ = lambda model, name: self.needed(model, name)
        llama.__del__ = lambda model: None
        llama.set_cache = lambda model, cache: self.found["keywords"].update(cache=cache is not None)
        for name in CALLS:
            setattr(llama, name, self.stand_in(getattr(llama, name)))

    def arguments(self, function, args, kwargs):
        names = list(inspect.signature(function).parameters)[1:]
        kept = {}
        for name, value in {**dict(zip(names, args)), **kwargs}.items():  # noqa: B905 (Python 3.8)
            try:
                if name not in ("prompt", "messages", "tokens"):
                    kept[name] = plain(value)
            except (TypeError, ValueError):
                self.found["lost"].append(name)
        return kept

    def made(self, model, args, kwargs):
        model.__dict__["_put_off"] = (args, kwargs)
        keywords = self.arguments(self.load, args, kwargs)
        if keywords.get("embedding") or keywords.get("vocab_only"):
            self.needed(model, "verbose")
            return
        model.__dict__["_keywords"] = self.found["keywords"] = keywords
        self.wait_for_call()

    def wait_for_call(self):
        if self.timer:
            self.timer.cancel()
        self.timer = threading.Timer(CALL_SECONDS, self.finish)
        self.timer.daemon = True
        self.timer.start()

    def needed(self, model, name):
        if "_put_off" not in model.__dict__:
            raise AttributeError(name)
        args, kwargs = model.__dict__.pop("_put_off")
        if self.timer:
            self.timer.cancel()
        self.load(model, *args, **kwargs)
        if self.timer:
            self.wait_for_call()
        return getattr(model, name)

    def stand_in(self, function):
        def called(model, *args, **kwargs):
            self.found["keywords"] = model.__dict__.get("_keywords", self.found["keywords"])
            self.found["request"] = self.arguments(function, args, kwargs)
            self.finish()

        return called

    def finish(self):
        with self.ending:
            changed = {k: v for k, v in os.environ.items() if self.environment.get(k) != v}
            self.found["env"] = {k: v for k, v in changed.items() if k.startswith(VARIABLES)}
            if self.found["keywords"].get("model_path"):
                self.found["keywords"]["model_path"] = os.path.abspath(self.found["keywords"]["model_path"])
            self.report.write("\n" + MARK + json.dumps(self.found) + "\n")
            self.report.flush()
            os._exit(0)


def main():
    as_module = sys.argv[1] == "-m"
    del sys.argv[: 2 if as_module else 1]
    sys.path[0] = "" if as_module else os.path.dirname(os.path.abspath(sys.argv[0]))
    try:
        import llama_cpp
    except Exception:  # a script that calls a server needs none, and one that does need it meets the same error
        capture = None
    else:
        capture = Capture(llama_cpp.Llama)
    try:
        if as_module:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(sys.argv[0], run_name="__main__")
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()
    finally:
        if capture and capture.found["keywords"] is not None:
            capture.finish()


if __name__ == "__main__":
    main()
