"""Where a message begins: the prefixes that hosts put before it, and the heads that llama.cpp gives it.

Every repeat in these patterns is bounded, so that no input makes them slower than linear.
"""

import re

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?"
_DATE = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]{_CLOCK}"
_UNIT = r" [\w.-]{1,64} [\w.@/()-]{1,64}(?:\[\d{1,8}\])?:(?= |$)"
_LEVEL = "(?:DEBUG|INFO|WARN(?:ING)?|ERROR)"
_ELAPSED = r"\d{1,6}\.\d\d\.\d{3}\.\d{3}"
# A service's name, and not the rest of a table's row.
_NO_CACHE_TYPE = r"(?!q\d_\d )"
_COMPOSE = (
    _NO_CACHE_TYPE + r"[a-z][\w.-]{0,60}(?:(?<=[-_]\d) {1,30}\|| {1,30}\|(?![\w ./±:-]{1,40}\||(?<=\w \|)$))(?= |$)"
)
_STAMPS = (
    rf"{_ELAPSED}(?: [IWED](?= |$))?",
    rf"time={_DATE}",
    rf"{_DATE} (?:- | {{0,2}}){_LEVEL} (?:- [\w.]{{1,60}}(?::\d{{1,5}})? -|\w{{1,40}}(?:::\w{{1,40}}){{1,4}}:)(?= |$)",
    rf"{_DATE}(?:{_UNIT}| std(?:out|err) [FP](?= |$))?",
    rf"\[\d{{4}}-\d\d-\d\d\]\[{_CLOCK}\]\[[\w:]{{1,80}}\]",  # Jan
    rf"\d\d-\d\d {_CLOCK} {{1,6}}\d{{1,7}} {{1,6}}\d{{1,7}} [VDIWE] [\w.-]{{1,40}} {{0,20}}:(?= |$)",  # Android
    r"\d\d?:\d\d[AP]M DBG GRPC\(\S{1,200}\): std(?:out|err)(?= |$)",  # LocalAI
    rf"[^\s|]{{2,8}} {{1,2}}\d\d? {_CLOCK}(?:{_UNIT})?",
    rf"\[(?:{_DATE}|{_CLOCK}| {{0,8}}\d{{1,10}}\.\d{{3,6}})\](?:{_UNIT})?",
    rf"{_CLOCK}(?= )",
)
_TAGS = (
    rf"\[(?: {{0,4}}\d{{1,10}}|(?i:{_LEVEL})|std(?:out|err)|pod/[\w./-]{{1,160}}|(?:node-)?llama[.-]?cpp)\]:?",
    r"[IWED](?= (?:[a-z]{1,20}_\w{1,60}:|(?:srv|slot|cmn|main:|load:|build:) ))",
    rf"{_COMPOSE}(?! tid=)",
    r"[\w.-]{1,40}\[\d{1,8}\]:(?= )",
    r"[\w./-]{1,80}\.(?:log|txt|out):(?:\d{1,9}:)?|\d{1,9}\t(?![\d.,]{1,12}\t)",  # grep, and cat -n
    r"(?:Error|std(?:out|err)|DEBUG|[\w.-]{1,30}\.exe ):(?= {1,4}[a-z]{2,20}_\w{1,60}:)",
    r"```[a-z]{0,12}$|`{1,3}|[-+*](?= [a-z]{2,20}_\w{1,60}:)|>(?= )",
)
FRAME = re.compile(rf"(?:[ \t]{{0,40}}(?:(?P<stamp>{'|'.join(_STAMPS)})|{'|'.join(_TAGS)})){{0,6}}\s*")

_FUNCTION = (
    r"(?:(?:llama|llm_load|ggml|common|clip)_\w{1,60}|load_(?:tensors|backend)|print_info|system_info|sched_reserve): "
)
_COMPONENT = r"(?:srv|slot|cmn|que|res|spec) {1,14}[\w()~]{1,40}: "
_STRONG = (
    rf"{_COMPONENT}|(?:[a-z~][a-z0-9]{{0,20}}_\w{{1,60}}|main|load|build|version|warning|system info|generate|init"
    r"|sampling|sampler (?:seed|params|chain)|llama\.cpp|Llama\.\w{1,30}|warmup):(?: |$)"
    r"|level=[A-Z]{4,5}(?: source=|$)|(?:INFO|WARN|ERR|VERB) \[ {0,30}\w{1,40}\] "
    r"|INFO: {1,5}[A-Z\d]|\[(?:GIN|LM Studio)\] |Processing Prompt [\[(]"
)
_WEAK = (
    r"Device \d{1,2}: |Vulkan\d{1,2}: |(?:prompt )?eval (?:time|count|duration|rate)|total (?:time|duration)"
    r"|load duration:|(?:en|de)coded {1,6}\d|(?:n_draft|n_drafted|n_predict|n_accept|accept) {1,6}= |draft acceptance"
    r"|AVX = \d \||(?:CPU|CUDA|ROCm|Metal|MTL) : [A-Z]|built with |Log start|Try increasing |Welcome to Kobold"
    r"|Namespace\(|\[Threads: |\[ Prompt: |C(?:tx|ontext)Limit:|cudaSetDevice |The following devices |Consider compil"
    r"|Initializing dynamic |Attempting to use |Model metadata: |Using (?:fallback|gguf) chat |\| model {1,60}\|"
    r"|OMP: (?:Error|Warning) #|`{3}"
)
STRONG_HEAD = re.compile(_STRONG)
WEAK_HEAD = re.compile(rf"{_WEAK}|\|")
OWN_HEAD = re.compile(rf"{_FUNCTION}|{_COMPONENT}|Llama\.\w+: |warning: .{{0,80}}(?:GPU|mlock|VirtualLock|performance)")

_NEXT_FRAME = (
    rf"{_ELAPSED} |time=\d{{4}}-|\[?{_DATE}|[A-Z][a-z][a-z] [ \d]\d \d\d:|\[\d{{2,10}}\] "
    rf"|{_NO_CACHE_TYPE}[a-z][\w.-]{{1,40}}[-_]\d {{1,30}}\| |\.{{4}}"
)
_PLAIN_FIRST_WORDS = (
    "s(?:rv|lot|pec|ystem|ampler)|cmn|que|res|prompt|e(?:val|ncoded)|total|load|d(?:ecoded|raft)|accept|built"
)
# After a bare head or a slot's number, the rest is still the same message.
_BREAK = re.compile(
    rf" (?=[\w\[|~\"`.])(?!(?!{_PLAIN_FIRST_WORDS})[a-z]{{1,20}} (?![ |]))(?:"
    rf"(?<!srv )(?<!slot )(?<!cmn )(?<!que )(?<!from )(?={_STRONG})|(?={_NEXT_FRAME})"
    rf"|(?<![|:] )(?<!prompt )(?<!generation )(?<![:| ]  )(?={_WEAK})"
    rf"|(?<=\| )(?=\| )|(?<=  )(?=Device \d|{_FUNCTION})"
    r"|(?<=\)  )(?= {0,9}(?:eval|total) time)|(?<=[^ ]: )(?=Device \d|Vulkan\d))"
)
_GLUED = re.compile(
    rf"{_FUNCTION}|time=\d{{4}}-|warning: |\|(?<=\|\|) |main: |build: \d|version: \d|AVX = \d \| AVX"
    r"|encoded {1,6}\d|decoded {1,6}\d|n_draft|n_accept|encode_image_with_clip: |built with "
    r"|llama-(?:server|cli|bench|completion) -|Namespace\(|\[Threads: \d|Initializing dynamic "
)
_GLUED_STAMP = re.compile(r"\.\d\d\.\d{3}\.\d{3} [IWED] ")
# Far quicker than _BREAK, and enough to cut megabytes into pieces that recur.
_COARSE_BREAKS = (
    rf" (?={_ELAPSED} [IWED] )",
    r" (?=[A-Z][a-z][a-z] [ \d]\d \d\d:)",
    r" (?=time=\d{4}-)",
    r" (?=[a-z][a-z_]{2,40}_[a-z_]{1,40}: |s(?:rv|lot) )(?<![:a-z] )(?<![vtne ]  )",
)
TEXT_FLAG = r" -(?:p|sys|r|-(?:system-|reverse-)?prompt|-in-(?:prefix|suffix)|-chat-template|-grammar)[ =]"
_TYPED_TEXT = re.compile(rf"""{TEXT_FLAG}(?:'[^']{{0,6000}}'|"(?:[^"\\]|\\.){{0,6000}}")+(?!\S)""")
_BARE_HEAD = re.compile(rf"(?:{_COMPONENT}|\w{{1,60}}: ?|srv|slot|cmn|que|res|spec) {{0,14}}")


def with_breaks(line: str, longest: int) -> list[str]:
    """A very long line in pieces that each start a message, and where possible are no longer than `longest`."""
    coarse = next((each for each in _COARSE_BREAKS if len(re.findall(each, line[:longest])) > 2), None)
    pieces = re.split(coarse, line) if coarse else [line]
    return [part for piece in pieces for part in (_BREAK.split(piece) if len(piece) > longest else (piece,))]


def messages(line: str, start: int) -> list[tuple[int, int]]:
    """The spans of the messages in a line whose first frame ends at `start`."""
    cuts = [found.end() for found in _BREAK.finditer(line, start)]
    if glued := [found.start() for found in _GLUED.finditer(line, start + 1) if _glued(line, found.start())]:
        # A message's last word and the next one's head look like a single head.
        cuts = [cut for cut in cuts if not any(0 < at - cut < 20 and line[cut:at].isalpha() for at in glued)] + glued
    cuts += [found.start() - 1 for found in _GLUED_STAMP.finditer(line, start + 2) if line[found.start() - 2] != " "]
    # A prompt in a command may hold anything.
    for typed in _TYPED_TEXT.finditer(line, start) if cuts else ():
        cuts = [cut for cut in cuts if not typed.start() < cut < typed.end()]
    spans = []
    for cut in sorted(cuts):
        if cut <= start or _BARE_HEAD.fullmatch(line, start, cut) or _inside_value(line, start, cut):
            continue
        spans.append((start, cut))
        start = frame_end(line, cut)
    return [*spans, (start, len(line))]


def frame_end(line: str, start: int = 0) -> int:
    frame = FRAME.match(line, start)
    return frame.end() if frame else start


def last_break(text: str) -> int:
    """The last place at which `text` can be cut without cutting a message."""
    half = len(text) // 2
    for mark in ("\n", "\r", "} {", "}{"):
        if (at := text.rfind(mark, half)) >= 0:
            return at + 1
    tail = max(half, len(text) - 8192)
    return max((found.end() for found in _BREAK.finditer(text, tail, len(text) - 100)), default=len(text))


def _glued(line: str, at: int) -> bool:
    """Whether a head has the end of another message before it, and not a path, a name or an opening quote."""
    before = line[at - 1]
    if line.startswith("llama-", at):
        return before.isdigit() or before == ")"
    closes = before == '"' and line[at - 2 : at - 1] not in " =:,([{\\"
    return closes or before not in " _\"'=/-"


def _inside_value(line: str, start: int, cut: int) -> bool:
    return line.startswith(("level=", "INFO ["), start) and line.count('"', start, cut) % 2 == 1
