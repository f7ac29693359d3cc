"""A profile from a browser's "Copy as cURL". The URL, headers and cookies are never kept."""

import itertools
import re

from perfdoctor.record.errors import UserError
from perfdoctor.record.profile import Profile
from perfdoctor.settings.parsing import shell
from perfdoctor.settings.parsing.documents import MAX_BYTES, parse_json
from perfdoctor.settings.programs import stem
from perfdoctor.workloads.captured import profile_from_request

_DATA_FLAGS = ("-d", "--data", "--data-raw", "--data-binary", "--data-ascii", "--json")
_CMD_WORD = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^\s"])+|"', re.S)


def profile_from_curl(text: str, name: str = "captured") -> Profile:
    if len(text) > MAX_BYTES:
        raise UserError(f"The curl command is over {MAX_BYTES >> 20} MiB. Copy a request without attached files.")
    words = _words(text.lstrip("\ufeff").strip().removeprefix("$ "))
    if not words or stem(words[0]) != "curl":
        raise UserError('This is no curl command. In the Network tab of the browser, choose "Copy as cURL".')
    bodies = [value for flag, value in itertools.pairwise(words) if flag in _DATA_FLAGS]
    bodies += [word.partition("=")[2] for word in words if "=" in word and word.partition("=")[0] in _DATA_FLAGS]
    bodies += [word[2:] for word in words if word.startswith("-d{")]
    if not bodies:
        raise UserError("The curl command sends no body. Copy the POST request that asks for the completion.")
    if bodies[0].startswith("@"):
        raise UserError("The curl command reads its body from a file. Give that file as the profile.")
    return profile_from_request(parse_json(bodies[0], "curl command's body"), name)


def _words(text: str) -> list[str]:
    if re.match(r'\S+ +(?:-\S+ +)*\^"', text[:200]) or re.search(r" \^\r?\n", text):
        # cmd removes its carets first; curl then reads quotes and backslashes.
        plain = re.sub(r"\^\r?\n|\^(.)", lambda match: match[1] or "", text)
        words = _CMD_WORD.findall(plain)
        if '"' in words:
            raise UserError("The curl command opens a quote and never closes it. Check that it was pasted whole.")
        return [re.sub(r'\\(["\\])|"', lambda match: match[1] or "", word) for word in words]
    commands = shell.split(text, {}, windows=re.search(r" `\r?\n", text) is not None).commands
    return commands[0] if commands else []
