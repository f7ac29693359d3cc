"""Prompts and answers in a log, taken out before it is read: a line in one can look just like an engine's."""

import heapq
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

from perfdoctor.logs.text.frames import STRONG_HEAD, frame_end


@dataclass(frozen=True)
class _Passage:
    """The user's text lies between the end of `opening` and the start of `closing`."""

    hint: str  # a block without this text has no such passage
    opening: str
    closing: str
    restart: str = "(?!)"  # shows that the passage was cut short, and that another program has started
    ends_unclosed: bool = False  # with no closing, it lasts until the first line of a paste or of an engine
    gap: str = "\n"  # what stands in its place


_STAMP = r"(?:\d\.\d\d\.\d{3}\.\d{3} [IWED] |time=\S{10,40} level=|\[GIN\] \d)"
_COMPONENT = r"\b(?:srv|slot|que|res|cmn) {1,14}[\w()~]{1,40}: "
_TIMER = r"(?:llama_perf_\w{1,20}|common_perf_print|llama_print_timings): "
_REST_OF_A_TIMER = r"[\d\s.,()/=a-z]{0,80}"  # where a terminal has wrapped its line
_GENERATE = r"generate: n_ctx = \d{1,12}, n_batch = \d{1,12}(?:, n_\w{1,9} = -?\d{1,12}){0,4}"
_JSON_END = r'(?:\\n"[^\n]{0,200})?'  # where a log driver has wrapped each line
_TEXT_FLAG = r" (?:-p|-sys|-r|--(?:system-|reverse-)?prompt|--in-(?:prefix|suffix)|--chat-template|--grammar)[ =]"
_ECHO = r"(?:[Pp]rompt|example_format|chat_example|Input (?:prefix|suffix)): "
_END_OF_WORD = r"(?= {1,9}[-|<>2\\]| {0,9}$)"

_PASSAGES = (
    # A pasted command whose prompt has several lines.
    _Passage(" '", rf"""{_TEXT_FLAG}(?:'[^'\n]*'"'")*'(?=[^'\n]*$)""", rf"""(?<!'"'")'{_END_OF_WORD}""", gap="..."),
    _Passage(' "', rf'{_TEXT_FLAG}"(?=(?:[^"\\\n]|\\.)*$)', rf'(?<!\\)"{_END_OF_WORD}', gap="..."),
    # An engine that repeats a prompt in quotes.
    _Passage("main: prompt: ", r"main: prompt: '", r"'\n.{0,40}main: number of tokens in prompt", gap=""),
    _Passage(": '", rf"{_ECHO}'(?![^\n]*' ?$)", r"' ?$", gap=""),
    _Passage(': "', rf'{_ECHO}"(?![^\n]*")', r'" ?$', gap=""),
    # llama-completion, and llama-cli until December 2025. One timer line alone may be part of the answer.
    _Passage(
        "generate: n_ctx",
        _GENERATE + _JSON_END,
        rf"{_TIMER}.{{0,200}}?(?:\n{_REST_OF_A_TIMER})?(?:\n.{{0,120}}?)?{_TIMER}",
        restart=_GENERATE,
        ends_unclosed=True,
    ),
    # llama-cli as a chat, `ollama run`, and koboldcpp.
    _Passage("\n> ", r"^> (?!.{0,200}llama)", r"^\[ Prompt: [\d.,]+ t/s \|", r"^available commands:"),
    _Passage("\n>>> ", r"^>>> ", r"total duration: +\d", r"SIZE +PROCESSOR"),
    _Passage(" run ", r"ollama(?:\.exe)? run .*", r"total duration: +\d", r"SIZE +PROCESSOR"),
    _Passage(
        "Output: ", "^Output: ", r"^(?:Input: |Processing Prompt |.{0,12}C(?:tx|ontext)Limit:)", ends_unclosed=True
    ),
    # A server's message that quotes a request or an answer.
    _Passage(
        "srv ",
        r"(?:: (?:Parsing chat message|got exception)|send_error|\| (?:old|new)): ",
        rf"^(?=.{{0,80}}(?:{_COMPONENT}|{_STAMP}))",
    ),
    # Where messages are stamped, a line with no stamp continues the debug message above it.
    _Passage(" D ", rf" D (?<=\.\d{{3}} D ).*$(?!\n.{{0,80}}{_STAMP})", rf"^(?=.{{0,80}}{_STAMP})"),
)

_LOAD_LINE = re.compile(r"\b(?:llama_model_load\w{0,9}|print_info|llm_load_\w{1,20}|load_tensors|llama_context): ")
_LINES_OF_A_LOAD = 25  # a real one has over a hundred
_END_OF_UNCLOSED = re.compile(
    rf"^(?:```|\+-----|\S{{0,200}}[$#%>] \S|.{{0,200}}llama-[a-z]+\S* -|.{{0,80}}?\b(?:{STRONG_HEAD.pattern}))", re.M
)
_TIMES = r"(?:\n *(?:(?:prompt )?eval time|total time|draft acceptance rate) = .*)*"
_STAMPED_LINE = re.compile(rf"{_STAMP}.*{_TIMES}")
_SERVER_LINE = re.compile(rf"{_COMPONENT}.*{_TIMES}")
_INTERACTIVE = re.compile("== Running in interactive mode. ==")
_LONGEST_PASSAGE = 1 << 20


def without_user_text(text: str) -> str:
    return _without_passages(text, is_last=True)[0]


def blocks_without_user_text(texts: Iterable[str]) -> Iterator[str]:
    held = ""
    for text, following in pairwise(chain(texts, [None])):
        kept, held = _without_passages(held + (text or ""), is_last=following is None)
        yield kept


def _without_passages(text: str, is_last: bool) -> tuple[str, str]:
    """Return the text without its passages, and its end, if a passage starts there that the next block may close."""
    kept: list[str] = []
    done = 0
    closings: dict[_Passage, re.Match[str] | None] = {}
    skipped_until: dict[_Passage, int] = {}
    for opening, passage in heapq.merge(*(_openings(text, each) for each in _PASSAGES), key=lambda it: it[0].start()):
        if opening.start() < max(done, skipped_until.get(passage, 0)):
            continue
        start = opening.end()
        known = closings.get(passage)
        if passage not in closings or (known and known.start() < start):
            closings[passage] = re.compile(passage.closing, re.M).search(text, start)
        closing = closings[passage]
        if not closing and not is_last and len(text) - start < _LONGEST_PASSAGE:
            line_start = max(done, text.rfind("\n", 0, opening.start()) + 1)
            return "".join([*kept, text[done:line_start]]), text[line_start:]
        end = closing.start() if closing else len(text)
        restart = _restart(text, start, end, passage) if closing else end
        if restart is not None and not passage.ends_unclosed:
            skipped_until[passage] = restart
            continue
        if restart is not None:
            pasted = _END_OF_UNCLOSED.search(text, start, end)
            end = pasted.start() if pasted else end
        end = _before_frame(text, start, end)
        lines = _engine_lines(text, start, end)
        kept += [text[done:start], "\n".join(["", *lines, ""]) if lines else passage.gap]
        done = end
    return "".join([*kept, text[done:]]), ""


def _openings(text: str, passage: _Passage) -> Iterator[tuple[re.Match[str], _Passage]]:
    if passage.hint in text or text.startswith(passage.hint.lstrip("\n")):
        for opening in re.finditer(passage.opening, text, re.M):
            yield opening, passage


def _restart(text: str, start: int, end: int, passage: _Passage) -> int | None:
    """Return where the stretch turns out to be no passage: another program has started, or a whole model is loaded."""
    if found := re.compile(passage.restart, re.M).search(text, start, end):
        return found.start()
    for count, found in enumerate(_LOAD_LINE.finditer(text, start, end), 1):
        if count == _LINES_OF_A_LOAD:
            return found.start()
    return None


def _before_frame(text: str, start: int, end: int) -> int:
    """Return the start of the line that `end` is in, if only a stamp or a log driver's wrapping stands between."""
    line_start = text.rfind("\n", start, end) + 1
    is_frame = line_start and (frame_end(text[line_start:end]) == end - line_start or text.startswith('{"', line_start))
    return line_start if is_frame and text[end : end + 1] not in "'\"" else end


def _engine_lines(text: str, start: int, end: int) -> list[str]:
    """Return the lines that a verbose engine printed within a passage, known by how its earlier ones began."""
    before = max(0, start - 4000)
    marked = next((each for each in (_STAMPED_LINE, _SERVER_LINE) if each.search(text, before, start)), None)
    lines = _INTERACTIVE.findall(text, start, end)[:1]
    for found in marked.finditer(text, start, end) if marked else ():
        line_start = max(start, text.rfind("\n", start, found.start()) + 1)
        frame = re.search(r"(?:\[ ?\d{4,5}\] )?\d{0,5}$", text[max(line_start, found.start() - 14) : found.start()])
        lines.append((frame[0] if frame else "") + found[0])
    return lines
