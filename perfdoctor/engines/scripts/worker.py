"""Holds one Llama() in the user's interpreter: Python 3.8 or later, with nothing but the binding installed.

Each line of standard input is a JSON order, and each line of standard output a JSON reply. All else goes to the log.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs

import contextlib
import inspect
import json
import os
import sys
import time
import traceback

CACHE_TYPES = {0: "f32", 1: "f16", 2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0", 20: "iq4_nl", 30: "bf16"}
PR_SET_PTRACER = 0x59616D61


class Worker:
    def __init__(self):
        self.orders = os.fdopen(os.dup(0))
        self.replies = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        self.llama = None
        self.prompt = []

    def tell(self, message):
        self.replies.write(json.dumps(message) + "\n")
        self.replies.flush()

    def fail(self, error):
        traceback.print_exc()
        sys.stderr.flush()
        self.tell({"error": f"{type(error).__name__}: {error}"})

    def next_order(self):
        line = self.orders.readline()
        return json.loads(line) if line else None

    def serve(self):
        """Carry out orders until there are no more. Yield each piece of an answer's text as it comes."""
        for order, argument in iter(self.next_order, None):
            try:
                done = (yield from self.answer(argument)) if order == "ask" else getattr(self, order)(argument)
                self.tell({"done": done})
            except Exception as error:
                self.fail(error)

    def load(self, keywords):
        import llama_cpp

        return self.load_into(llama_cpp.Llama.__new__(llama_cpp.Llama), llama_cpp.Llama.__init__, keywords)

    def load_into(self, llama, initialise, keywords):
        import llama_cpp

        self.binding = llama_cpp
        if isinstance(keywords.get("draft_model"), dict):
            from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

            keywords["draft_model"] = LlamaPromptLookupDecoding(**keywords["draft_model"]["prompt_lookup"])
        cache, verbose = keywords.pop("cache", None), keywords.get("verbose", True)
        # The load is always logged; the requests only if the user has them logged.
        keywords["verbose"] = True
        initialise(llama, **keywords)
        self.llama = llama
        if cache:
            llama.set_cache(llama_cpp.LlamaRAMCache())
        if not verbose:
            llama.verbose = False
            with contextlib.suppress(AttributeError):
                llama_cpp._logger.set_verbose(False)
        generate = llama.generate

        def note_prompt(tokens, *args, **kwargs):
            self.prompt = tokens
            return generate(tokens, *args, **kwargs)

        llama.generate = note_prompt
        return {"settings": self.settings(), "version": llama_cpp.__version__, "library": library_of(llama_cpp)}

    def settings(self):
        llama = self.llama
        context, model = llama.context_params, llama.model_params
        found = {name: getattr(context, name, None) for name in ("n_threads", "n_threads_batch", "n_batch", "n_ubatch")}
        attention = getattr(context, "flash_attn_type", None)
        found.update(
            n_ctx=llama.n_ctx(),
            gpu_layers=-1 if model.n_gpu_layers >= 0x7FFFFFFF else model.n_gpu_layers,
            flash_attn=getattr(context, "flash_attn", None)
            if attention is None
            else {0: False, 1: True}.get(attention),
            cache_type_k=CACHE_TYPES.get(context.type_k),
            cache_type_v=CACHE_TYPES.get(context.type_v),
            kv_offload=context.offload_kqv,
            mmap=getattr(model, "use_mmap", None),
            mlock=getattr(model, "use_mlock", None),
            logits_all=getattr(llama, "_logits_all", getattr(context, "logits_all", None)),
            state_cache=llama.cache is not None,
        )
        return found

    def ask(self, body):
        for _ in self.answer(body):
            pass

    def answer(self, body):
        """Yield each piece of text, and return the answer's times and counts."""
        llama, clock, chunks, finish = self.llama, time.perf_counter, [], None
        call = llama.create_chat_completion if "messages" in body else llama.create_completion
        # Like the server, and unlike a bare call, it passes over a field that this version does not know.
        known = inspect.signature(call).parameters
        body = {name: value for name, value in body.items() if name in known}
        if isinstance(body.get("grammar"), str):
            body["grammar"] = self.binding.LlamaGrammar.from_string(body["grammar"], verbose=False)
        if isinstance(body.get("logit_bias"), dict):
            body["logit_bias"] = {int(token): bias for token, bias in body["logit_bias"].items()}
        held = llama.input_ids[: llama.n_tokens].tolist()
        self.timers("llama_perf_context_reset", "llama_reset_timings")
        next_sign = 0.0
        sent = clock()
        result = call(**body)
        for chunk in result if body["stream"] else [result]:
            now = clock()
            choice = chunk["choices"][0]
            text = choice.get("text") or (choice.get("delta") or choice.get("message") or {}).get("content")
            finish = choice.get("finish_reason") or finish
            if text:
                chunks.append((now - sent, len(text)))
                if now > next_sign:
                    next_sign = now + 0.2
                    self.tell({"generating": True})
                yield text
        timers = self.timers("llama_perf_context", "llama_get_timings")
        prompt = list(self.prompt)
        shared = next((i for i, token in enumerate(held[: len(prompt)]) if token != prompt[i]), len(held))
        most = min(body["max_tokens"], llama.n_ctx() - len(prompt))
        return {
            "chunks": chunks,
            "finish": finish,
            "generated": most if finish == "length" else min(most, llama.n_tokens - len(prompt)),
            "prompt_tokens": len(prompt),
            "cached_tokens": min(shared, max(0, len(prompt) - 1)),
            "timers": {
                name: getattr(timers, name, None) for name in ("n_p_eval", "t_p_eval_ms", "n_eval", "t_eval_ms")
            },
        }

    def timers(self, *names):
        for name in names:
            with contextlib.suppress(AttributeError):
                return getattr(self.binding, name)(self.llama.ctx)
        return None

    def admit(self, pid):
        """Linux lets a process name who may attach to it; by default only its ancestors may, and py-spy is none."""
        with contextlib.suppress(Exception):
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)
        return {}

    def profile(self, order):
        import cProfile
        import pstats

        profiler, end = cProfile.Profile(), time.monotonic() + order["seconds"]
        profiler.runcall(self.ask, order["body"])
        while time.monotonic() < end:
            profiler.runcall(self.ask, order["body"])

        def name(key):
            return "{} ({})".format(key[2], "/".join(key[0].replace("\\", "/").split("/")[-2:]))

        rows = pstats.Stats(profiler).stats.items()
        return {"calls": {name(key): [row[2], {name(k): by[3] for k, by in row[4].items()}] for key, row in rows}}


def library_of(binding):
    path = getattr(getattr(binding.llama_cpp, "_lib", None), "_name", None)
    return path and os.path.realpath(path)


def main():
    worker = Worker()
    # The user's own program finds the binding from its folder; this script's neighbours must shadow nothing.
    sys.path[0] = ""
    for _ in worker.serve():
        pass


if __name__ == "__main__":
    main()
