"""Runs the user's script as far as its first request, and reports the arguments. Python 3.8 or later.

The model is loaded only if the script needs it before then, to count tokens for instance.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs

import json
import os
import sys
import threading

import users_script  # type: ignore[import-not-found]

MARK = "perfdoctor captured: "
CALL_SECONDS = 10  # a script that is a server makes no request by itself
VARIABLES = ("GGML_", "LLAMA_", "CUDA_", "HIP_", "ROCR_", "HSA_", "OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_")


class Capture:
    def __init__(self, llama):
        self.found = {"keywords": None, "request": {}, "code": [], "env": {}, "places": {}, "callbacks": None}
        self.models = 0
        self.environment = dict(os.environ)
        self.report = os.fdopen(os.dup(1), "w")
        self.ending = threading.Lock()
        self.load, self.timer = llama.__init__, None
        llama.__init__ = lambda model, *args, **kwargs: self.made(model, args, kwargs)
        llama.__getattr__ = lambda model, name: self.needed(model, name)
        llama.__del__ = lambda model: None
        llama.set_cache = lambda model, cache: self.found["keywords"].update(cache=cache is not None)
        for name in users_script.CALLS:
            setattr(llama, name, self.stand_in(getattr(llama, name)))

    def arguments(self, given, what):
        """Return those that are data, and note the ones that are code, and the lines that set them."""
        given = {name: value for name, value in given.items() if name not in ("prompt", "messages", "tokens")}
        self.found["code"] += [name for name, value in given.items() if not users_script.is_plain(value)]
        frame = users_script.users_frame()
        if frame:
            self.found["places"].update(users_script.lines_that_set(given, frame))
            self.found["places"][what] = users_script.place_of(frame.f_code.co_filename, frame.f_lineno)
        return {name: users_script.plain(value) for name, value in given.items() if users_script.is_plain(value)}

    def made(self, model, args, kwargs):
        model.__dict__["_put_off"] = (args, kwargs)
        model.__dict__["_number"] = self.models
        self.models += 1
        given = users_script.by_name(self.load, args, kwargs)
        if given.get("embedding") or given.get("vocab_only"):
            self.needed(model, "verbose")
            return
        model.__dict__["_keywords"] = self.found["keywords"] = self.arguments(given, "Llama()")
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
            given = users_script.by_name(function, args, kwargs)
            self.found["request"] = self.arguments(given, "the call")
            self.found["model_number"] = model.__dict__["_number"]
            self.found["callbacks"] = [each[:3] for each in users_script.callbacks_in(given)]
            frame = users_script.users_frame()
            if frame and (given.get("stream") or function.__name__ == "generate"):
                inside = frame.f_code.co_name
                name = "the loop that reads the stream" if inside == "<module>" else f"the loop in {inside}()"
                self.found["callbacks"].append((name, "loop", self.found["places"]["the call"]))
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
    run = users_script.enter(sys.argv[1:])
    try:
        import llama_cpp
    except Exception:  # a script that calls a server needs none, and one that does need it meets the same error
        capture = None
    else:
        capture = Capture(llama_cpp.Llama)
    try:
        run()
    finally:
        if capture and capture.found["keywords"] is not None:
            capture.finish()


if __name__ == "__main__":
    main()
