"""Where a Python front end spends its time. Sampling stops the process, so this pass is never timed."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any, Literal

from perfdoctor.engines.engine import Engine, Request
from perfdoctor.engines.process.engine_process import Process
from perfdoctor.engines.process.launch import Launcher
from perfdoctor.probes.sampling import pyspy
from perfdoctor.record.errors import EngineError
from perfdoctor.record.recording import PythonProfile
from perfdoctor.settings.command import Command

_MAX_STACKS = 600
# Tried in this order against a whole stack: grammar runs inside sampling, and everything inside the server's threads.
_PARTS = {
    "callback": r"\busers_callback \(",
    "grammar": r"grammar",
    "decode": r"llama_decode|\bdecode \([^)]*_internals\.py|graph_compute|llama_synchronize|llama_context::synchronize",
    "sampling": r"llama_sampler?_|\bsample \(|_init_sampler \(",
    "detokenize": r"detokenize|token_to_piece",
    "logits": r"logits_to_logprobs|get_logits|\beval \([^)]*llama\.py|\b_?scores \(",
    "other": r"_create_completion \(|create_chat_completion \(|_convert_text_completion",
    "http": r"uvicorn|starlette|fastapi|anyio|asyncio|h11|httptools|pydantic|llama_cpp[/\\]server|json[/\\]",
}
# py-spy leaves out idle threads, but a thread may fall asleep between the check and the sample.
_IDLE = re.compile(
    r"(^|;)next_order \([^)]*worker\.py\)(;[^;]*\((?![^)]*\.py)[^;]*)*$"
    r"|epoll_p?wait|select \(selectors\.py|wait \(threading\.py|;[\w.]*run \(asyncio/runners\.py\)$"
)
_GLUE = re.compile(r";(0x[0-9a-f]+ [^;]*|[^;]*\((libffi|callproc|_ctypes|(lib)?python3)[^;]*)")


def spied_on(engine: Engine, pids: list[int], request: Request, seconds: float) -> PythonProfile | str:
    """The profile of `engine` while it answers again and again; or why py-spy gave none."""
    program = pyspy.find_pyspy()
    if program is None or not pids:
        return "it is not installed" if program is None else "the engine's process cannot be seen from here"
    launcher, reason = Launcher(Command("python", [program])), ""
    try:
        for native in dict.fromkeys([pyspy.native_is_supported(), False]):
            output = launcher.folder / "stacks.txt"
            try:
                spy = Process(launcher.launch(pyspy.record_args(pids[0], seconds, str(output), native=native)))
            except EngineError as error:
                return str(error)
            try:
                # It reads the symbols before it samples, which takes longer than many an answer.
                while spy.status is None and not spy.output.wait_for("Sampling process", 0, 0.1):
                    pass
                while spy.status is None:
                    engine.ask(request, lambda *_: None)
                    request = replace(request, fresh=False)
            finally:
                spy.stop()
            if stacks := pyspy.read_stacks(output.read_text("utf-8", "replace") if output.exists() else ""):
                note = None if native else "without native frames, the cost of a grammar counts as sampling"
                return profile_from(stacks, "py-spy", note)
            reason = pyspy.why_refused(spy.output.text())
        return reason
    finally:
        launcher.close()


def part_of(stack: str) -> str:
    return next((part for part, pattern in _PARTS.items() if re.search(pattern, stack)), "other")


def profile_from(stacks: dict[str, int], tool: Literal["py-spy", "cProfile"], note: str | None) -> PythonProfile:
    busy, parts, functions = Counter[str](), Counter[str](), Counter[str]()
    for stack, count in stacks.items():
        if _IDLE.search(stack):
            continue
        busy[_GLUE.sub("", stack)] += count
        parts[part := part_of(stack)] += count
        if part != "decode":
            functions[_owner(stack)] += count
    total = sum(parts.values())
    shares = {part: parts[part] / total for part in _PARTS} if total else {}
    hottest = functions.most_common(1)[0][0] if functions else None
    return PythonProfile(tool, shares, hottest, dict(busy.most_common(_MAX_STACKS)), note)


def _owner(stack: str) -> str:
    """The innermost Python function, or the llama.cpp call that it made: a name that the user can look up."""
    frames = stack.split(";")
    last = max((i for i, frame in enumerate(frames) if ".py" in frame), default=len(frames) - 1)
    grammar = [frame for frame in frames[last:] if frame.startswith("llama_grammar")]
    return grammar[0] if grammar else frames[last]


def stacks_from_calls(calls: dict[str, Any]) -> dict[str, int]:
    """cProfile keeps callers, not stacks, so a function's own milliseconds go under its costliest chain of callers."""
    stacks: dict[str, int] = {}
    for name, (own_seconds, _) in calls.items():
        chain = [name]
        while callers := {k: v for k, v in calls.get(chain[0], (0, {}))[1].items() if k not in chain}:
            chain.insert(0, max(callers, key=callers.__getitem__))
        if milliseconds := round(own_seconds * 1000):
            stacks[";".join(chain)] = milliseconds
    return stacks
