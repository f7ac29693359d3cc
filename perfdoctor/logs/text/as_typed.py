"""What a shell or a Dockerfile puts around a command or its output, taken off again."""

import json
import re
import shlex

# PowerShell takes the first line of standard error for an error, and describes where it happened.
_POWERSHELL_ERROR = re.compile(
    r"^\S{1,200} : (.{0,1000}(?:\n.{1,300}){0,3}?)\n{1,2}.{1,300}:\d{1,6}\n(?:\+ .{0,300}\n){1,3}"
    r"(?: .{0,300}\n){1,6}? {1,8}\+ FullyQualifiedErrorId.{0,80}\n(?: ?\n)?",
    re.M,
)
_WORDS = r'\[\s{0,40}"[^\]]{0,4000}\]'
_EXEC_FORM = re.compile(rf"^ {{0,12}}(?:ENTRYPOINT|CMD|command:) ({_WORDS})(?:\s{{1,40}}CMD ({_WORDS}))?", re.M)


def as_typed(text: str) -> str:
    if "FullyQualifiedErrorId" in text:
        text = _POWERSHELL_ERROR.sub(r"\1\n", text)
    if "ENTRYPOINT [" in text or "CMD [" in text or "command: [" in text:
        text = _EXEC_FORM.sub(_as_a_line, text)
    return text


def _as_a_line(found: re.Match[str]) -> str:
    try:
        lists = [json.loads(each.replace("\\\n", "")) for each in found.groups() if each]
        return shlex.join(word for words in lists for word in words).encode("utf-8", "replace").decode()
    except (ValueError, TypeError, RecursionError):
        return found[0]
