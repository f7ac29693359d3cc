"""The lines of an engine's log. One stays only if it is of a kind that tells of the load, the machine or the timing."""

import re
from functools import cache

from perfdoctor.logs.commands import find_command
from perfdoctor.logs.rules import Signs, rules_for
from perfdoctor.logs.rules.rule import Rule
from perfdoctor.logs.text.frames import frame_end
from perfdoctor.reports.privacy.values import Values
from perfdoctor.reports.privacy.words import Words

# These functions have no access to a request.
_OF_THE_LOAD = re.compile(
    r"(?:(?:ggml|llm_load|clip|load_hparams|common_(?:init|params|fit|perf|memory|get_device))\w{0,60}"
    r"|llama_(?:model_load|context|kv|memory|new_context|init_from|perf|print_timings|params_fit|prepare|graph)\w{0,60}"
    r"|load_(?:tensors|backend)|register_(?:backend|device)|print_info|system[_ ]info|\w{1,9}_reserve|device_info"
    r"|done_getting_tensors|resolve_fused_ops|build(?:_info)? ?|version|generate|sampler (?:seed|params|chain)):"
    r"|Device \d+: |- \w{2,12} +: .* MiB free\)|built with |\| +\S.* \|$|(?:CPU|CUDA|ROCm|Metal|MTL) : [A-Z]"
    r"|AVX = \d \||[Tt]ensor \S+ .*buffer type overrid|\[LM Studio\] |(?:total|load) duration:|Try increasing RLIMIT"
    r"|(?:repeat_last_n|dry_multiplier|top_k|mirostat) = -?\d"
    r"|warning: (?:failed to (?:mlock|VirtualLock)|no usable GPU|not compiled|one possible reason|debug build|asserts)"
)
# A model's metadata is free text, and its tokens are of no use.
_METADATA = re.compile(
    r"- kv +\d+: +(?!general\.architecture )\S+ +(?:str|arr\[str)|(?:token|general\.(?!name)\w+) += "
)
_OF_A_SERVER = re.compile(
    r"(?:(?:srv|slot|cmn|que|res|spec) {1,14}[\w()~]{1,40}|main|init|start|load): {1,9}(?:id +\d+ \| task +-?\d+ \| ?)?"
    r"(?:$|loading (?:draft )?model|model loaded|failed to load|(?:HTTP )?server is |starting the main loop|exiting"
    r"|binding port|couldn't bind|using \d+ threads|initializing|new (?:slot|prompt)|selected slot|processing task"
    r"|prompt (?:processing|done|eval|cache)|stop processing|all slots are idle|kv cache rm|n_\w+ = \d|clean"
    r"|(?:created|restored|erased)(?: \w+)? context checkpoint|(?:done )?request: [A-Z]{3,7} /\S* \S+ \d{3}$"
    r"|llama (?:backend|threadpool) init|load the model|warming up|cancel task|(?:eval|total) time"
    r"|- (?:prompt 0x|cache state|saving prompt with)|cached n_tokens|n_past was|Checking checkpoint|speculative dec)"
)
_STRUCTURED = re.compile(r"level=(?:DEBUG|INFO|WARN|ERROR) |(?:INFO|WARN|ERR) \[ {0,30}\w{1,40}\] |\[GIN\] ")
# What follows is a request or an answer, whatever it looks like.
_OF_A_REQUEST = re.compile(
    r"level=TRACE|\b(?:old|new|request|response|input|message|prompt|metadata): +(?:\.\.\.|[\"'\[{]|data:)"
)
_TROUBLE = re.compile(r"(?i)error|warn|fail|exception|assert|abort|invalid|unknown|cannot|traceback|usage:")
_OUR_OWN = re.compile(r"\[[\d,]+ (?:lines|bytes|characters) (?:left out|removed for privacy)\]")
_LEAST_MATCH = 10  # characters: a shorter one may be chance
_LONGEST = 6000


class Lines:
    def __init__(self, words: Words, values: Values) -> None:
        self._words, self._values = words, values
        self._seen: dict[str, str | None] = {}
        self.removed = 0

    def log(self, text: str) -> str:
        lines = [self.line(line) for line in text.split("\n") if line.strip()]
        kept = [line for line in lines if line is not None]
        self.removed += (removed := len(lines) - len(kept))
        kept += [f"[{removed:,} lines removed for privacy]"] if removed else []
        return "\n".join(kept) + "\n" * text.endswith("\n")

    def line(self, line: str) -> str | None:
        if line not in self._seen:
            start = frame_end(line)
            message = self._message(line[start : start + _LONGEST])
            self._seen[line] = None if message is None else self._words.masked(line[:start]) + message
        return self._seen[line]

    def _message(self, text: str) -> str | None:
        words = self._words
        if _OF_A_REQUEST.search(text):
            return None
        if _STRUCTURED.match(text):
            return self._structured(text)
        of_a_kind = _OF_THE_LOAD.match(text) or _OF_A_SERVER.match(text) or _OUR_OWN.fullmatch(text)
        if of_a_kind and not _METADATA.search(text):
            return words.masked(text)
        if command := find_command(text, 0, len(text)):
            return self._values.line(text[slice(*command)])
        if read := _read_in(text):
            return words.masked(read)
        shown = words.sentence(text) if not of_a_kind and _TROUBLE.search(text[:60]) else ""
        return shown if _TROUBLE.search(shown) else None

    def _structured(self, text: str) -> str:
        head, mark, error = re.split(r'( err(?:or)?=")|$', text, maxsplit=1)
        if not mark:
            return self._values.line(text)
        shown = self._words.masked(_read_in(error) or "") or self._words.sentence(error.rpartition('"')[0])
        return f'{self._values.line(head)}{mark}{shown.rstrip(chr(34))}"'


def _read_in(text: str) -> str | None:
    """The stretch of a line that a rule or a cause reads."""
    neat = " ".join(text.split())
    rules = [*rules_for(re.findall(rb"[A-Za-z_]+", neat.encode("utf-8", "replace"))), *_signs()]
    found = [match for rule in rules for match in rule.regex.finditer(neat)]
    spans = [match.span() for match in found if len(match[0]) >= _LEAST_MATCH]
    if not spans:
        return None
    return neat[min(start for start, _ in spans) : max(end for _, end in spans)]


@cache
def _signs() -> list[Rule]:
    return [sign for family in Signs.__mro__ for sign in vars(family).values() if isinstance(sign, Rule)]
