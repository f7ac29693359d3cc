"""The commands and modules that a release promises to keep, as data.

To take a new release's snapshot: python -m tests.released.interface > tests/released/interface-VERSION.json
"""

import ast
import inspect
import json
import pkgutil
import re
from importlib import import_module
from pathlib import Path

from typer.main import get_command

from perfdoctor import __version__, record
from perfdoctor.cli.main import build_app

MODULES = [
    *(f"record.{each.name}" for each in pkgutil.iter_modules(record.__path__)),
    *("analysis.diagnosis", "causes.cause", "engines.engine", "engines.open", "settings.table", "settings.programs"),
    *("settings.defaults", "logs.rules", "logs.rules.rule", "reports.catalogue", "cli.main"),
]


def commands():
    """Each command's flags, and its arguments by position."""
    root = get_command(build_app([]))
    found = {}
    for name, command in {"": root, **root.commands}.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            spellings = [f"#{arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts
            traits = [trait for trait in ("required", "multiple", "is_flag") if getattr(each, trait, False)]
            described = " ".join([*traits, f"nargs={each.nargs}", f"default={each.default!r}"])
            found |= {f"{name} {spelling}".strip(): described for spelling in spellings}
    return found


def public_names(module_name):
    """What the module itself defines, or lists in __all__, and the members of its classes."""
    module = import_module(f"perfdoctor.{module_name}")
    names = list(getattr(module, "__all__", []))
    for node in ast.parse(Path(module.__file__).read_text(encoding="utf-8")).body:
        targets = [*getattr(node, "targets", []), *([node.target] if isinstance(node, ast.AnnAssign) else [])]
        names += [node.name] if hasattr(node, "name") else []
        names += [each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]
    for name in sorted({name for name in names if not name.startswith("_")}):
        yield name
        if inspect.isclass(kind := getattr(module, name)):
            yield from (f"{name}.{member}" for member in vars(kind) if not member.startswith("_"))


def resolved(path):
    module, _, name = path.partition(":")
    return pkgutil.resolve_name(f"perfdoctor.{module}:{name}")


def signature(value):
    """Its parameters, with `*` before each that is keyword-only; None for what is not ours to call."""
    ours = str(getattr(value, "__module__", "")).startswith("perfdoctor")
    if inspect.isclass(value) and ours:
        value = value.__init__
    if not ours or not inspect.isfunction(inspect.unwrap(value)):
        return None
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    words = []
    for each in inspect.signature(value).parameters.values():
        default = "VERSION" if each.default == __version__ else repr(each.default)
        default = "" if each.default is each.empty else "=" + re.sub(r" at 0x\w+", "", default)
        words.append(marks.get(each.kind.name, "") + each.name + default)
    return words


def snapshot():
    paths = [f"{module}:{name}" for module in MODULES for name in public_names(module)]
    return {
        "commands": commands(),
        "names": {path: signature(resolved(path)) for path in paths},
        "abstract": {p: sorted(resolved(p).__abstractmethods__) for p in paths if inspect.isabstract(resolved(p))},
    }


if __name__ == "__main__":
    print(re.sub(r"\n {3,}|\n {2}(?=\])", " ", json.dumps(snapshot(), indent=1)))
