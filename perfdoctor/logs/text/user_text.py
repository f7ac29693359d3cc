"""Prompts and answers in a log, taken out before it is read: a line in one can look just like an engine's."""

import heapq
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise

from perfdoctor.logs.text.frames import STRONG_HEAD, TEXT_FLAG, frame_end


@dataclass(frozen=True)
class _Passage:
    """The user's text lies between the end of `opening` and the start of `closing`.

    An opening starts with plain text and looks behind it for the rest, which is many times quicker to search for.
    """

    opening: str
    closing: str
    restart: str = "(?!)"  # shows that the passage was cut short, and that another program has started
    may_be_cut_short: bool = False  # otherwise an opening with no closing is taken for something else
    gap: str = "\n"  # what stands in its place


def _after(*labels: str) -> str:
    """Return a pattern for the colon and blank that follow one of these labels."""
    return f": (?:{'|'.join(f'(?<={re.escape(label)}: )' for label in labels)})"


def _at_line_start(text: str) -> str:
    return rf"{text}(?<![^\n]{text})"


_LLAMA_STAMP = r"\d\.\d\d\.\d{3}\.\d{3} [IWED] "
_OLLAMA_STAMP = r"(?:time=\S{10,40} level=|\[GIN\] \d)"
_STAMP = rf"(?:{_LLAMA_STAMP}|{_OLLAMA_STAMP})"
_COMPONENT = r"\b(?:srv|slot|que|res|cmn) {1,14}[\w()~]{1,40}: "
_TIMER = r"(?:llama_perf_\w{1,20}|common_perf_print|llama_print_timings): "
_REST_OF_A_TIMER = r"[\d\s.,()/=a-z]{0,80}"  # where a terminal has wrapped its line
_GENERATE = r"generate: n_ctx = \d{1,12}, n_batch = \d{1,12}(?:, n_\w{1,9} = -?\d{1,12}){0,4}"
_JSON_END = r'(?:\\n"[^\n]{0,200})?'  # where a log driver has wrapped each line
_ECHO = _after("prompt", "formatted", "example_format", "chat_example", "Input prefix", "Input suffix")
_END_OF_WORD = r"(?= {1,9}[-|<>2\\]| {0,9}$)"
_OLLAMA_TIMES, _OLLAMA_LIST = r"total duration: +\d", r"SIZE +PROCESSOR"

_NO_CONTEXT_ERROR = (
    r"(?!task id = \d{1,12}, error: (?:Context size has been exceeded\.?"
    r"|(?:the request|request \(\d{1,12} tokens\)) exceeds the available context size[\w ,.()]{0,80})$)"
)

_PASSAGES = (
    # A pasted command whose prompt has several lines.
    _Passage(
        rf"""{TEXT_FLAG}(?:'[^'\n]{{0,4000}}'"'")*'(?=[^'\n]{{0,4000}}$)""", rf"""(?<!'"'")'{_END_OF_WORD}""", gap="..."
    ),
    _Passage(rf'{TEXT_FLAG}"(?=(?:[^"\\\n]|\\.){{0,4000}}$)', rf'(?<!\\)"{_END_OF_WORD}', gap="..."),
    # An engine that repeats a prompt in quotes. Its next line is the surest end, as a prompt may hold quotes too.
    _Passage(r"main: prompt: '", r"'\n.{0,40}main: number of tokens in prompt", gap=""),
    _Passage(_after("prompt") + '"', r'"\n.{0,40}tokens: \[ ', _GENERATE, gap=""),
    _Passage(_after("formatted") + "'", r"'\n.{0,40}tokenize the prompt$", _GENERATE, gap=""),
    _Passage(rf"{_ECHO}'(?=.{{0,4000}}$(?<!')(?<!' ))", r"' ?$", gap=""),
    _Passage(rf'{_ECHO}"(?=[^"\n]{{0,4000}}$)', r'" ?$', gap=""),
    # llama-completion, and llama-cli until December 2025. One timer line alone may be part of the answer.
    _Passage(
        _GENERATE + _JSON_END,
        rf"{_TIMER}.{{0,200}}?(?:\n{_REST_OF_A_TIMER})?(?:\n.{{0,120}}?)?{_TIMER}",
        restart=_GENERATE,
        may_be_cut_short=True,
    ),
    # llama-cli as a chat, `ollama run`, and koboldcpp.
    _Passage(_at_line_start("> ") + r"(?!.{0,200}llama-)", r"^\[ Prompt: [\d.,]+ t/s \|", r"^available commands:"),
    _Passage(_at_line_start(">>> "), _OLLAMA_TIMES, _OLLAMA_LIST),
    _Passage(r" run (?:(?<=ollama run )|(?<=ollama\.exe run )).*", _OLLAMA_TIMES, _OLLAMA_LIST),
    _Passage(
        _at_line_start("Output: "),
        r"^(?:Input: |Processing Prompt |.{0,12}C(?:tx|ontext)Limit:)",
        may_be_cut_short=True,
    ),
    # A server's message that quotes a request or an answer.
    _Passage(
        _after("Parsing chat message", "got exception", "send_error", "| old", "| new") + _NO_CONTEXT_ERROR,
        rf"^(?=.{{0,80}}?(?:{_COMPONENT}|{_STAMP}))",
    ),
    # Where messages are stamped, a line with no stamp continues the debug message above it.
    _Passage(rf" D (?<=\.\d{{3}} D ).*$(?!\n.{{0,80}}?{_LLAMA_STAMP})", rf"^(?=.{{0,80}}?{_LLAMA_STAMP})"),
)

# A request or a reply that was printed as JSON, or as a Python dict or object. Its line breaks are escaped.
_FIELD_NAMES = ("text", "content", "prompt", "response", "thinking", "arguments")
_AFTER_FIELD_NAME = "|".join(f"(?<=[^a-z-]{name}.)" for name in _FIELD_NAMES)
_FIELD_STARTS = [re.compile(f"""{name}["'=]""") for name in _FIELD_NAMES]  # far quicker to look for than a field
_NO_COUNT = r"(?<!\bn_prompt.)"  # llama-bench's CSV has its counts in quotes
_TEXT_FIELD = re.compile(
    rf"""(?P<sign>["'=](?=:? ?["'])(?:{_AFTER_FIELD_NAME}){_NO_COUNT}(?:(?<==)|: ?))"""
    r"""(?P<quote>["'])(?:\\.|(?!(?P=quote))[^\\\n])+(?P=quote)?"""
)

_LOAD_LINE = re.compile(r"\b(?:llama_model_load\w{0,9}|print_info|llm_load_\w{1,20}|load_tensors|llama_context): ")
_LINES_OF_A_LOAD = 25  # a real one has over a hundred
# What ends a passage that was cut short: the next thing that was pasted, a crash, or the start of the next load.
_PASTED = r"```|\+-----|(?:\S+@\S+ ?\S*)?[$%] \S|PS \S+> |.{0,200}?llama-[a-z]+\S* -"
_NEXT_PASTE = re.compile(rf"^(?:{_PASTED}|(?:ggml_\w+|warning|CUDA error): |.{{0,80}}?(?:{_TIMER}|{_COMPONENT}))", re.M)
_NEXT_LOAD = re.compile(rf"^(?:{_PASTED}|.{{0,80}}?\b(?:{STRONG_HEAD.pattern}))", re.M)
# A verbose engine prints these in the middle of an answer.
_TIMES = r"(?:\n *(?:(?:prompt )?eval time|total time|draft acceptance rate) = .*)*"
_STAMPED_LINES = (rf"(?:\[ ?\d{{4,5}}\] )?\d{{0,5}}{_LLAMA_STAMP}", _OLLAMA_STAMP)
_INTERACTIVE = re.compile("== Running in interactive mode. ==")
_REST_OF_A_JSON_LINE = re.compile(r'.*\\n"(?:,.{0,200})?\}\n')
_LONGEST_PASSAGE = 1 << 20
_LONGEST_FRAME = 200


def without_user_text(text: str) -> str:
    return "".join(blocks_without_user_text([text]))


def blocks_without_user_text(texts: Iterable[str]) -> Iterator[str]:
    remover = _Remover()
    for text, following in pairwise(chain(texts, [None])):
        kept = remover.without_passages(text or "", is_last=following is None)
        has_fields = any(name.search(kept) for name in _FIELD_STARTS)
        yield _TEXT_FIELD.sub(r"\g<sign>\g<quote>\g<quote>", kept) if has_fields else kept


class _Remover:
    def __init__(self) -> None:
        self._held = ""  # the start of a passage that the next block may close
        self._printed: set[str] = set()  # how the lines that were met outside a passage begin

    def without_passages(self, block: str, is_last: bool) -> str:
        text, self._held = self._held + block, ""
        kept: list[str] = []
        done = 0
        closings: dict[_Passage, re.Match[str] | None] = {}
        skipped_until: dict[_Passage, int] = {}
        for opening, passage in heapq.merge(*(_openings(text, each) for each in _PASSAGES), key=_place):
            if opening.start() < max(done, skipped_until.get(passage, 0)):
                continue
            start, closing = opening.end(), closings.get(passage)
            if passage not in closings or (closing and closing.start() < start):
                closing = closings[passage] = re.compile(passage.closing, re.M).search(text, start)
            if not closing and not is_last:
                line_start = max(done, text.rfind("\n", done, opening.start()) + 1)
                if len(text) - line_start < _LONGEST_PASSAGE:
                    text, self._held = text[:line_start], text[line_start:]
                    break
            end = closing.start() if closing else len(text)
            restart = _restart(text, start, end, passage) if closing or passage.may_be_cut_short else end
            if restart is not None and not passage.may_be_cut_short:
                skipped_until[passage] = restart
                continue
            if restart is not None or not closing:
                following = (_NEXT_PASTE if restart is None else _NEXT_LOAD).search(text, start, restart or end)
                end = following.start() if following else restart or end
            end = _before_frame(text, start, end)
            kept.append(self._noted(text[done:start]))
            gap = self._engine_lines(text[start:end]) or passage.gap
            cuts_a_json_line = gap.startswith("\n") and _REST_OF_A_JSON_LINE.match(text, start, end)
            kept.append('"}' + gap if cuts_a_json_line else gap)
            done = end
        return "".join([*kept, self._noted(text[done:])])

    def _noted(self, text: str) -> str:
        """Note how the engine's lines begin, from the last of them, and return the text."""
        last = text[-4000:]
        unmet = {*_STAMPED_LINES, _COMPONENT} - self._printed
        self._printed.update(each for each in unmet if re.search(each, last))
        return text

    def _engine_lines(self, passage: str) -> str:
        """Return the lines of a passage that begin as this log's own do. Another program's were pasted into it."""
        lines = _INTERACTIVE.findall(passage)[:1]
        if beginnings := [each for each in _STAMPED_LINES if each in self._printed] or self._printed:
            lines += re.findall(rf"(?:{'|'.join(beginnings)}).*{_TIMES}", passage)
        return "\n".join(["", *lines, ""]) if lines else ""


def _openings(text: str, passage: _Passage) -> Iterator[tuple[re.Match[str], _Passage]]:
    for opening in re.finditer(passage.opening, text, re.M):
        yield opening, passage


def _place(found: tuple[re.Match[str], _Passage]) -> int:
    return found[0].start()


def _restart(text: str, start: int, end: int, passage: _Passage) -> int | None:
    """Return where the stretch turns out to be no passage: another program has started, or a whole model is loaded."""
    found = re.compile(passage.restart, re.M).search(text, start, end)
    loading = islice(_LOAD_LINE.finditer(text, start, end), _LINES_OF_A_LOAD - 1, None)
    found = found or next(loading, None)
    return found.start() if found else None


def _before_frame(text: str, start: int, end: int) -> int:
    """Return the start of the line that `end` is in, if only a stamp or a log driver's wrapping stands between."""
    line_start = text.rfind("\n", max(start, end - _LONGEST_FRAME), end) + 1
    if not line_start or text.startswith(("'", '"'), end):
        return end
    before = text[line_start:end]
    return line_start if frame_end(before) == len(before) or before.startswith('{"') else end
