"""Running the user's script, and finding its parts in its source. Python 3.8 or later."""
# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs

import ast
import contextlib
import functools
import inspect
import json
import os
import runpy
import sys
import threading
import tokenize

CALLS = ("__call__", "create_completion", "create_chat_completion", "generate")
CALLBACKS = ("logits_processor", "stopping_criteria")
_OURS = os.path.dirname(os.path.abspath(__file__))


def enter(words):
    """Give the interpreter the arguments and the import path that `python WORDS` would have. Return how to run it."""
    as_module = words[0] == "-m"
    sys.argv = words[1:] if as_module else list(words)
    sys.path[0] = "" if as_module else os.path.dirname(os.path.abspath(sys.argv[0]))
    sys.modules.pop("worker", None)  # the script may have a module of that name

    def run():
        if as_module:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(sys.argv[0], run_name="__main__")
        for thread in threading.enumerate():
            if thread is not threading.current_thread() and not thread.daemon:
                thread.join()

    return run


def by_name(function, args, kwargs):
    """Return the arguments of a call of a method, all as keywords."""
    names = list(inspect.signature(function).parameters)[1:]
    return {**dict(zip(names, args)), **kwargs}  # noqa: B905 (Python 3.8)


def plain(value):
    """Return the value as JSON holds it. Raise TypeError or ValueError for one that is code."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(getattr(value, "_grammar", None), str):
        return value._grammar
    if type(value).__name__ == "LlamaPromptLookupDecoding":
        return {"prompt_lookup": {"max_ngram_size": value.max_ngram_size, "num_pred_tokens": value.num_pred_tokens}}
    return json.loads(json.dumps(value))


def is_plain(value):
    try:
        plain(value)
    except (TypeError, ValueError):
        return False
    return True


def callbacks_in(arguments):
    """Return the name, kind, place and function of each callback that a call is given."""
    found = []
    for kind in CALLBACKS:
        given = arguments.get(kind) or []
        for function in given if isinstance(given, (list, tuple)) else [given]:
            name, place = _describe(function)
            taken = sum(each[0].startswith(name) for each in found)
            found.append((f"{name} #{taken + 1}" if taken else name, kind, place, function))
    return found


def _describe(function):
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return f"{name}()", place_of(code.co_filename, code.co_firstlineno) if code else "a compiled module"


def place_of(file, line):
    """Return file:line, with the file as short as the working folder allows."""
    path, here = os.path.abspath(file), os.path.join(os.getcwd(), "")
    return f"{path[len(here) :] if path.startswith(here) else path}:{line}"


def users_frame():
    """Return the innermost frame of the user's own code, or failing that, of a library above the binding."""
    frames, frame = [], sys._getframe()
    not_theirs = _OURS, os.path.dirname(os.path.abspath(sys.modules["llama_cpp"].__file__ or ""))
    while frame:
        file = frame.f_code.co_filename
        if os.path.isfile(file) and os.path.dirname(os.path.abspath(file)) not in not_theirs:
            frames.append(frame)
        frame = frame.f_back
    libraries = ("site-packages", "dist-packages", os.path.dirname(os.__file__))
    own = (each for each in frames if not any(mark in each.f_code.co_filename for mark in libraries))
    return next(own, frames[0] if frames else None)


def lines_that_set(keywords, frame):
    """Return the place of each keyword: in the frame's own call, or else the nearest one before it in its file."""
    file, line, found = frame.f_code.co_filename, frame.f_lineno, {}
    nodes = list(ast.walk(_source_of(file)))
    calls = [node for node in nodes if isinstance(node, ast.Call) and node.lineno <= line <= node.end_lineno]
    last = max([line, *(call.end_lineno for call in calls)])
    for name, at in (each for node in nodes for each in _names_set_by(node)):
        if name in keywords:
            found.setdefault(name, []).append(at)
    nearest = {name: max((at for at in ats if at <= last), default=min(ats)) for name, ats in found.items()}
    return {name: place_of(file, at) for name, at in nearest.items()}


def _source_of(file):
    with contextlib.suppress(OSError, SyntaxError, ValueError), tokenize.open(file) as source:
        return ast.parse(source.read())
    return ast.parse("")


def _names_set_by(node):
    if isinstance(node, ast.keyword):
        yield node.arg, node.value.lineno
    elif isinstance(node, ast.Dict):
        yield from ((key.value, key.lineno) for key in node.keys if isinstance(key, ast.Constant))
    elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) and isinstance(node.slice, ast.Constant):
        yield node.slice.value, node.lineno
