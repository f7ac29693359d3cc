"""Blocks of text to whole lines: breaks that were lost are put back, and those that a terminal added are removed."""

import re
from collections.abc import Iterable, Iterator

from perfdoctor.logs.commands import lists_flags
from perfdoctor.logs.layout import LONGEST, MASK, READ_COMMAND, Layout, Layouts
from perfdoctor.logs.rules import vocabulary
from perfdoctor.logs.text.frames import WEAK_HEAD, with_breaks
from perfdoctor.logs.wrappers import CALL

_NARROWEST, _WIDEST = 38, 260  # columns at which text is plausibly wrapped
_CONTINUED = (" \\", " ^", " `")
_OPEN_ENDS = ("=", ",", "(", "/", " prompt", " from", " offloaded", " buffer", " size", " to", " for")
_TAIL = re.compile(
    r"[\w.]{1,40}=\S|--?[a-z]|[A-Z][A-Z\d_]{1,30} = \d{1,9} \||[=|(/] |[\d.,]{1,12} (?:ms|[MG]i?B|tokens|runs)\b"
    r"|(?:ms |tokens? |per |second\)|[MG]iB|layers to|runs )"
)
# At a cut, which is marked by a line break: places where llama.cpp and shells always have a blank.
_BLANK_BETWEEN = re.compile(
    r" [=|]\n|\n[=|] |[\w\"']\n--?[a-z]{1,20}\b[ -]|(?: -[a-z]{1,4}|[a-z]-size)\n[\dA-Z/.]|\d,\n[A-Za-z]"
)
_WORDS_AT_CUT = re.compile(r"([A-Za-z_]{1,40})\n([A-Za-z_]{1,40})")
_LISTED_DEVICE = re.compile(
    r"(?:[A-Z][A-Za-z]{2,8}\d{1,2}|BLAS|Metal|RPC\[\S{1,80}\]|GPUOpenCL): .{1,140} \(\d{1,9} MiB, "
)
_FLAG = re.compile(r"--?[a-z]")
_END_OF_ROW = re.compile(r"(?:± \d{1,9}[.,]\d\d(?: \|)?|-- \| -- \| --)$")
_NOTHING = Layout([], 0, False, False)


def whole_lines(texts: Iterable[str]) -> Iterator[Iterable[tuple[str, Layout]]]:
    """For each block, its lines with their layouts."""
    layouts = Layouts()
    held: list[str] = []
    for text in texts:
        lines = held + _split(text)
        masks = "\n".join(lines).encode("utf-8", "replace").translate(MASK).split(b"\n")
        known = layouts.known.get
        laid = [known(masked) or layouts.of(line, masked) for line, masked in zip(lines, masks, strict=False)]
        # The last message may go on in the next block.
        last = next((at for at in range(len(laid) - 1, max(len(laid) - 40, 0), -1) if not laid[at].loose), len(laid))
        last = last if len(text) > 50_000 else len(laid)
        held = lines[last:]
        yield _joined(lines[:last], laid[:last], layouts)
    yield _joined(held, [layouts.of(line) for line in held], layouts)


def _split(text: str) -> list[str]:
    if text.count("\n\n") > 0.45 * text.count("\n") > 2:
        # Some editors paste a blank line after every line.
        text = text.replace("\n\n", "\n")
    lines = text.removesuffix("\n").split("\n")
    if len(lines) > 20_000 and len(text) < 8 * len(lines):
        # A chat client that loops on a closed input prints millions of bare prompts.
        lines = [line for line in lines if len(line) > 7]
    if lines and max(map(len, lines)) > LONGEST:
        return [part for line in lines for part in (with_breaks(line, LONGEST) if len(line) > LONGEST else (line,))]
    return lines


def _joined(lines: list[str], laid: list[Layout], layouts: Layouts) -> Iterable[tuple[str, Layout]]:
    loose = [at for at in range(1, len(laid)) if laid[at].loose]
    width, hard = _wrapping(lines, laid, loose) if loose else (0, False)
    if hard:
        # A cut inside a word can leave something that looks like a head.
        loose = [at for at in range(1, len(laid)) if laid[at].loose or len(lines[at - 1]) == width]
    grown: dict[int, str] = {}
    first = previous = -1
    for at in loose:
        if at - 1 != previous:
            first = at - 1
        before, line, layout = lines[at - 1], lines[at], laid[at]
        so_far, rest = grown.get(first, before), line[layout.start :]
        if len(so_far) > LONGEST or (so_far.endswith((")", ":")) and _LISTED_DEVICE.match(rest)):
            continue
        if hard and len(before) == width and not layout.stamped:
            grown[first] = so_far + (" " if blank_between(before, line) else "") + line
        elif rest and _goes_on(so_far, laid[first], rest, layout, 0 if layout.stamped else len(before), width):
            trimmed = (so_far.partition(" #")[0] if CALL.search(so_far) else so_far).rstrip()
            trimmed = trimmed[:-2] if trimmed.endswith(_CONTINUED) else trimmed.removesuffix("\\")
            grown[first] = f"{trimmed} {rest}"
        else:
            continue
        previous = at
        laid[at] = _NOTHING
    for at, line in grown.items():
        lines[at], laid[at] = line, layouts.of(line)
    return zip(lines, laid, strict=True)


def _wrapping(lines: list[str], laid: list[Layout], loose: list[int]) -> tuple[int, bool]:
    """The width that lines were wrapped at, or 0, and whether the cuts fall inside words."""
    if any(laid[at].messages and _as_printed(line) for at, line in enumerate(lines) if len(line) > _WIDEST):
        return 0, False
    widths = (len(line) for line, layout in zip(lines, laid, strict=True) if layout.messages and _as_printed(line))
    width = max(widths, default=0)
    if width < _NARROWEST:
        return 0, False
    inside = between = 0
    for at in loose[:500]:
        before, line, layout = lines[at - 1], lines[at], laid[at]
        if (
            len(before) <= width - 12
            or layout.prose
            or line[: layout.start].strip()
            or WEAK_HEAD.match(line, layout.start)
        ):
            continue
        if len(before) == width and not blank_between(before, line):
            inside += 1
        elif len(before) + len(line.split()[0]) >= width:
            between += 1
    return width, inside > 2 * between and (inside > 2 or width % 4 == 0)


def _as_printed(line: str) -> bool:
    """False for one long word, and for a line that was rebuilt from JSON: neither shows the width."""
    return " " in line and not (line.startswith("INFO [") and line[6:7] != " ")


def blank_between(before: str, line: str) -> bool:
    """Whether a break after a full line took the place of a blank, as far as the words on each side tell."""
    cut = f"{before[-40:]}\n{line[:40]}"
    if " \n" in cut or "\n " in cut:
        return False
    words, known = _WORDS_AT_CUT.search(cut), vocabulary()
    if words and words[1] in known and words[2] in known:
        return words[1] + words[2] not in known
    return bool(_BLANK_BETWEEN.search(cut))


def _goes_on(so_far: str, first: Layout, rest: str, layout: Layout, length: int, width: int) -> bool:
    """Whether `rest` is more of the message. `length` is that of the line just above it."""
    so_far = so_far.rstrip()
    if so_far.endswith(_CONTINUED) or (so_far.endswith("\\") and rest.startswith("-")):
        return True
    if _FLAG.match(rest) and lists_flags(so_far):
        return True
    if _END_OF_ROW.search(so_far, max(0, len(so_far) - 40)) and not (rest == "|" or rest[0].isdigit()):
        return False
    if CALL.search(so_far) and so_far.count("(") > so_far.count(")"):
        return True
    filled = bool(width and length) and length + len(rest.split(None, 1)[0]) >= width - 1
    if not first.messages:
        return filled and not first.prose and not layout.prose
    if layout.prose or rest.startswith(".."):
        return False
    if rest.startswith("|"):
        return "|" in so_far and not so_far.endswith("|")
    if so_far.startswith("|", first.start) and "|" in rest and " = " not in rest:
        return True
    if layout.messages and layout.messages[0].rules == READ_COMMAND and layout.messages[0].start == layout.start:
        return False
    if any(rule.is_label for message in layout.messages[:1] for rule, _ in message.rules):
        return filled and "level=" in so_far  # Ollama's lines hold such pairs too
    return filled or so_far.endswith(_OPEN_ENDS) or bool(_TAIL.match(rest))
