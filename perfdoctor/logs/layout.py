"""What one line holds. Lines that differ only in their digits share a layout, which is what makes big logs quick."""

import re
import string
from dataclasses import dataclass

from perfdoctor.logs.commands import find_command
from perfdoctor.logs.model_load import LoadStage
from perfdoctor.logs.rules import COMMAND, UNDER_OLLAMA, rules_for
from perfdoctor.logs.rules.rule import Rule
from perfdoctor.logs.said import DECIMAL_COMMA, tidy
from perfdoctor.logs.text import frames

# Hexadecimal digits too, for addresses and hashes. No two messages differ in those letters alone.
MASK = bytes.maketrans(b"123456789abcdef", b"0" * 15)
LONGEST = 6000  # characters of one message that are read

READ_COMMAND = ((COMMAND, 0),)

_MAX_CACHED_BYTES = 6_000_000
_SEPARATORS = (string.punctuation.replace("_", "") + string.digits).encode()
_WORDS_ONLY = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))


def _words(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


_PROSE = _words("I my My me we We our Hi Hello thanks Thanks anyone think seems tried why Why How What but But So It")
_TECHNICAL = _words(
    "CUDA cuda ROCm HIP Vulkan Metal SYCL OpenCL GPU GPUs CPU VRAM MiB GiB MB AVX BLAS CLIP OMP NVML KV SWA dll libcuda"
    " libcudart libcublas libggml libllama nvcc cmake CMAKE_ARGS mlock ulimit numa_balancing llama_cpp llvmpipe ggml"
    " docker podman kubectl srun sbatch Debug Apple Jetson from_string grammar libamdhip libhipblas Using"
    " GGML_ASSERT RLIMIT_MEMLOCK LLAMA_DEBUG koboldcpp_cublas checkpoint reprocessing sim_best warning Warning WARNING"
)
_TROUBLE = _words(
    "warning Warning WARNING WARN warn error Error ERROR failed Failed failure cannot unable Unable unsupported not"
    " disabled forcing insufficient incompatible err abort invalidated suboptimal reduced"
)
_ABOUT_USER_TEXT = _words(
    "prompt input eval last embd_inp tokens system_prompt Input Output metadata request response example_format"
    " chat_example chat_template token to_send message content old new raw string text thinking TRACE"
)
_USER_TEXT = re.compile(
    r"(?:main|input|eval|last|embd_inp|tokens|prompt|system_prompt|Input|Output): (?:prompt: |[\"'\[{])"
    r"|Model metadata: \{"
    r"|srv +log_server_r: re(?:quest: +[{\[]|sponse)|example_format|chat_example|chat_template|next token:|to_send"
    r"|[Pp]ars(?:ed|ing) (?:chat |partial )?(?:message|input)|prompt token +\d"
    r"| (?:prompt|content|response|raw|string|text|thinking)=\"|[:|] +(?:old|new): |level=TRACE"
)
_CLOSING_MARKS = {'"': '"', "'": "'", "[": "]", "{": "}"}
_BODY = re.compile(r"srv +(?:log_server_r: re(?:quest|sponse): +[\"{\[]|\w{1,20}: Parsing chat message: )")
_OLLAMA_SERVICE = re.compile(r"\bollama(?:\[\d|(?:[-_]\d)? {1,30}\|)")
_ASSIGNMENT = re.compile(r"[A-Z][A-Z\d_]{2,60}=")  # a variable has no fixed word to be found by
_CHILD = re.compile(r"(?<!\S)\[ ?(\d{4,5})\](?= )")
_ADDRESS = re.compile(rb"0x[0-9a-f]{4,16}")


@dataclass(slots=True)
class Message:
    start: int
    end: int
    rules: tuple[tuple[Rule, int], ...]  # each with where it matches in the tidied text, in that order
    shape: bytes | None  # None for what is the user's own text
    own: bool  # only llama.cpp or one of its hosts prints this
    trouble: bool
    commas: bool
    again: tuple[tuple[Rule, int], ...] = ()  # the rules that are left for a load that has met this message
    met: int = -1  # the number of the last load that has


@dataclass(slots=True)
class Layout:
    messages: list[Message]
    start: int  # where the frame ends
    loose: bool  # nothing marks it as the start of a message, so it may be the rest of the line before
    prose: bool
    stamped: bool = False  # by whatever collected the log, which does not wrap lines
    child: slice | None = None  # where a router has put the port of the server that printed it


class Layouts:
    """A cache by masked line, bounded in bytes."""

    def __init__(self) -> None:
        self.known: dict[bytes, Layout] = {}
        self._bytes = 0

    def of(self, line: str, masked: bytes | None = None) -> Layout:
        masked = line.encode("utf-8", "replace").translate(MASK) if masked is None else masked
        if (layout := self.known.get(masked)) is None:
            self._bytes += len(masked) + 200
            if self._bytes > _MAX_CACHED_BYTES:
                self.known.clear()
                self._bytes = 0
            layout = self.known[masked] = _layout(line)
        return layout


def _layout(line: str) -> Layout:
    frame = frames.FRAME.match(line)
    assert frame is not None
    start = frame.end()
    if start == len(line):
        return Layout([], start, False, False)
    levelled = line[max(0, start - 3) : start] in (" I ", " W ", " E ")
    found: list[Message] = []
    prose = False
    # A request's body, like an answer's text, never recurs and holds no fact.
    if (body := _BODY.match(line, start)) and ": " not in line[max(start + 40, body.end()) :].replace('": ', ""):
        return Layout([], start, False, False)
    for begin, end in frames.messages(line, start):
        end = min(end, begin + LONGEST)
        quoted = user_text_start(line[begin:end])
        # What a line goes on to quote is not read. In a paste that lost its line breaks, more follows the quotation.
        if quoted is not None and begin == start and "chat_template" not in line[begin : begin + quoted]:
            message, _ = _message(line[begin : begin + quoted], begin, levelled)
            found += [message] if message else []
            if _CLOSING_MARKS.get(line[begin + quoted - 1], "\n") in line[begin + quoted : end].replace('\\"', ""):
                continue
            break
        command = find_command(line, begin, end)
        if command:
            end = command[0]
        if end > begin:
            message, chatty = _message(line[begin:end], begin, levelled)
            prose = prose or (chatty and begin == start)
            if message:
                found.append(message)
        if command:
            found.append(Message(*command, READ_COMMAND, None, False, False, False, READ_COMMAND))
    if found and found[-1].own and _OLLAMA_SERVICE.search(line, 0, start):
        found.append(Message(0, start, ((UNDER_OLLAMA, 0),), None, False, False, False))
    loose = not (levelled or frames.STRONG_HEAD.match(line, start))
    child = _CHILD.search(line, 0, start)
    return Layout(found, start, loose, prose, bool(frame["stamp"]), child and slice(*child.span(1)))


def user_text_start(message: str) -> int | None:
    """Return where a message begins to quote a prompt, an answer or a template."""
    if _ABOUT_USER_TEXT.isdisjoint(words_of(message[:200])):
        return None
    found = _USER_TEXT.search(message, 0, 200)
    return found.end() if found else None


def words_of(text: str) -> list[bytes]:
    return text.encode("utf-8", "replace").translate(_WORDS_ONLY).split()


def _reading_order(match: tuple[Rule, int]) -> tuple[bool, int]:
    """What may begin a new load comes first, so that the line's other facts go to that load."""
    rule, at = match
    return rule.stage is None or rule.stage > LoadStage.TENSORS, at


def _message(text: str, start: int, levelled: bool) -> tuple[Message | None, bool]:
    """The message, unless there is nothing of an engine in the text, and whether it reads like a person's."""
    raw = text.encode("utf-8", "replace")
    words = words_of(text)
    headed = bool(frames.STRONG_HEAD.match(text) or frames.WEAK_HEAD.match(text))
    if not headed and (not _PROSE.isdisjoint(words) or text.endswith("?")):
        return None, True
    # A row of figures has no word to be found by.
    candidates = rules_for(words or text.encode()[:1].split())
    if _ASSIGNMENT.match(text):
        candidates += rules_for([b"="])
    technical = headed or levelled or not _TECHNICAL.isdisjoint(words) or "GGML_" in text or "LLAMA_" in text
    if not (technical or candidates):
        return None, False
    commas = "," in text and bool(DECIMAL_COMMA.search(text))
    message = Message(start, start + len(text), (), None, False, not _TROUBLE.isdisjoint(words), commas)
    if candidates:
        neat = tidy(text, commas)
        matches = [(rule, found.start()) for rule in candidates for found in rule.regex.finditer(neat)]
        message.rules = tuple(sorted(matches, key=_reading_order))
        message.again = tuple(each for each in message.rules if not each[0].once)
    if not (technical or message.rules):
        return None, False
    message.own = any(rule.own for rule, _ in message.rules) or bool(frames.OWN_HEAD.match(text))
    if user_text_start(text) is None and not text.startswith("server_config"):
        message.shape = b" ".join(_ADDRESS.sub(b"", raw[:240]).translate(None, b"0123456789.,").split())
    return message, False
