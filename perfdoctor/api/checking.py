"""api.check"""

from perfdoctor.api.arguments import PathLike, path, path_text
from perfdoctor.api.boundary import own_errors, warnings_shown
from perfdoctor.api.results import CheckResult


def check(
    model: PathLike | None = None, *, llama_cpp: PathLike | None = None, python: PathLike | None = None
) -> CheckResult:
    """Check the machine and the installed engines, and whether `model` fits. Loads nothing.

    `model` is a GGUF file, or the name of an Ollama model.
    `llama_cpp` is the folder of llama-cli and llama-server, and `python` the interpreter that has llama-cpp-python.
    An engine that does not start is a failed run. Raises UserError for a model that cannot be read.
    """
    from perfdoctor.machine.check import run_check

    with own_errors(), warnings_shown(False):
        return CheckResult(run_check(path("model", model), path("llama_cpp", llama_cpp), path_text("python", python)))
