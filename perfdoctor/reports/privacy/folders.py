"""Folders outside a home, which shared machines and second disks name after people: /data/ann, D:\\ann."""

import re

from perfdoctor.reports.privacy.aliases import is_alias
from perfdoctor.reports.privacy.names import ORDINARY

_PART = r"[^\s/\\'\"`,;:()\[\]{}<>|=*?]{1,128}(?:(?: [A-Z]\w{1,32}){1,2}(?=[/\\]))?"
# A POSIX path's first folder is the administrator's choice, and names no one.
_PATH = re.compile(
    rf"(?:(?<![\w./~\\$}}:-])/(?P<root>{_PART})|(?<=[\w\]]:)/(?P<root_>{_PART})|(?<!\w)[A-Za-z]:|\\\\HOST\d*)"
    rf"(?P<rest>(?:(?:/|\\{{1,4}}){_PART}){{1,32}})"
)
_SYSTEM_ROOTS = {"usr", "lib", "lib64", "bin", "etc", "dev", "proc", "sys", "run", "nix", "snap", "v1", "api"}
_SYSTEM_ROOTS |= {"Applications", "Library", "System", "home", "Users"}
# Below these, the names are a program's.
_SOFTWARE = re.compile(
    r"(?i)\..*|lib(64)?|bin|build.*|src|envs|users|home|windows|program.*|.*(llama|conda|cuda|rocm|brew|venv|kobold).*"
)
_PLACES = """
    ai archive backup backups builds checkpoints config configs datasets debug disk documents downloads drive engines
    external files ggufs hdd hf hub huggingface llms logs lora loras nas new nfs nvme old pool project projects raid
    recording recordings release repos scratch share smb snapshots ssd storage store temp tools vol volume weights
    workspace
"""
_NO_NAMES = ORDINARY | set(_PLACES.split())
_LIKE_A_NAME = re.compile(r"[^\W\d_]{1,32}(?:[ ._-][^\W\d_]{1,32}){0,2}\d{0,8}")


def telling_folders(text: str) -> set[str]:
    """Those whose name could be a person's or a machine's. One that the file is named after is the model's."""
    found = set()
    for path in _PATH.finditer(text):
        if (path["root"] or path["root_"]) in _SYSTEM_ROOTS:
            continue
        parts = re.split(r"[/\\]+", path["rest"])[1:]
        file = parts.pop().lower() if "." in parts[-1] else ""
        for folder in parts:
            if _SOFTWARE.fullmatch(folder):
                break
            of_the_model = file.endswith(".gguf") and len(folder) > 3 and file.startswith(folder.lower())
            if _could_be_a_name(folder) and not of_the_model:
                found.add(folder)
    return found


def folders_pattern(folders: list[str]) -> re.Pattern[str] | None:
    """Only as part of a path: elsewhere the word may be one of the engine's."""
    if not folders:
        return None
    return re.compile(rf"(?<=[/\\])(?:{'|'.join(map(re.escape, folders))})(?![\w.-])")


def _could_be_a_name(folder: str) -> bool:
    words = re.findall(r"[^\W\d_]+", folder.lower())
    telling = len(folder) > 2 and not set(words) <= _NO_NAMES
    return telling and bool(_LIKE_A_NAME.fullmatch(folder)) and not is_alias(folder)
