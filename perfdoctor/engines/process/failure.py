"""Says why an engine ended, from its exit status and its last words."""

import re
import signal
import sys

CONTEXT_TOO_SMALL = "the prompt and answer do not fit in the context: raise the context size, or shorten the workload"
PORT_TAKEN = "another program took its port"

_CONTEXT = (
    r"prompt is too long|exceeds? (?:the )?(?:available )?context|exceed_context_size|context_length_exceeded"
    r"|maximum context length|larger than the max context|input is too large|context full and"
)
# The first match wins; a group, where there is one, goes into the message.
_SIGNS = [
    (r"error while loading shared libraries: ([^:\s]+)", "it needs the library {}, which was not found"),
    (r"Library not loaded: (\S+)", "it needs the library {}, which was not found"),
    (r"([^\s:']+): cannot open shared object file", "it needs the library {}, which was not found"),
    (r"version [`']([\w.]+)' not found", "it was built against newer system libraries ({})"),
    (r"symbol lookup error: .*undefined symbol: (\S+)", "its libraries are from different builds (no symbol {})"),
    (r"Failed to load shared library '([^']+)'", "the binding cannot load {}"),
    (r"No module named '?(llama_cpp)\b", "this interpreter has no {}: pip install llama-cpp-python"),
    (r"No module named '?([\w.]+)", "this interpreter lacks the module {}"),
    (r"(?:invalid|unknown) argument: +(\S+)", "it rejects the flag {}; see its --help"),
    (r'error while handling (?:argument|environment variable) "([^"]+".*)', 'it rejects the flag "{}'),
    (r"invalid parameter for argument: (\S+)", "it rejects the value of the flag {}"),
    (r"unrecognized arguments: (\S+)", "it rejects the flag {}; see its --help"),
    (r"error: argument (--\S+: .*)", "it rejects the flag {}"),
    (r"couldn't bind|[Aa]ddress already in use|port is already allocated|error while attempting to bind", PORT_TAKEN),
    (_CONTEXT, CONTEXT_TOO_SMALL),
    (
        r"out of memory|OutOf(?:Device|Host)Memory|bad_alloc|MemoryError|(?:failed|unable) to allocate",
        "it ran out of memory: use fewer GPU layers, a smaller context or a smaller model",
    ),
    (r"unknown model architecture: '([^']+)'", "this build is too old for the model's architecture, {}"),
    (r"Model path does not exist: (.+)", "the model {} does not exist"),
    (r"error loading model: (.+)", "it cannot load the model: {}"),
    (r"[Ff]ailed to load model|unable to load model", "it cannot load the model"),
    (r"(GGML_ASSERT\(.*\) failed|CUDA error: .*|ROCm error: .*)", "it crashed: {}"),
]
_ILLEGAL = "it hit an illegal instruction: it was built for a newer CPU than this one, so rebuild it here"
_WINDOWS = {
    0xC000001D: _ILLEGAL,
    0xC0000135: "it needs a library (DLL) that was not found",
    0xC0000139: "its libraries (DLLs) are from different builds",
    0xC0000005: "it crashed (access violation)",
}
_SIGILL, _SIGKILL = 4, 9


def context_exceeded(text: str) -> bool:
    return re.search(_CONTEXT, text) is not None


def sign_in(text: str) -> str | None:
    for pattern, message in _SIGNS:
        if found := re.search(pattern, text):
            return message.format(*(group.strip()[:200] for group in found.groups()))
    return None


def why_it_ended(status: int, log: str) -> str:
    """`log` is what it printed during the work that failed."""
    if known := _WINDOWS.get(status & 0xFFFFFFFF):
        return known
    # A shell or a container runtime reports its child's signal as 128 + the number.
    number = -status if status < 0 else status - 128 if 128 < status < 160 and sys.platform != "win32" else 0
    if number == _SIGILL:
        return _ILLEGAL
    if number == _SIGKILL:
        return "it was killed (SIGKILL), which usually means that the system ran out of memory"
    # Warnings from early in a load, such as a backend that was passed over, are not why it ended.
    if sign := sign_in(log[-4000:]) or (sign_in(log[:1000]) if "usage" in log[:4000].lower() else None):
        return sign
    if number:
        return f"it crashed ({_signal_name(number)})"
    if raised := re.findall(r"^[\w.]*(?:Error|Exception): .*", log[-4000:], re.MULTILINE):
        return f"it failed with {raised[-1][:200]}"
    return f"it failed with exit status {status}" if status else "it stopped early, with exit status 0"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
