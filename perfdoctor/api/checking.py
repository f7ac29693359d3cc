"""api.check"""

import os
import re

from perfdoctor.api.arguments import PathLike, path, path_text, switch, whole
from perfdoctor.api.boundary import own_errors, warnings_shown
from perfdoctor.api.results import CheckResult


def check(
    model: PathLike | int | None = None,
    *,
    llama_cpp: PathLike | None = None,
    python: PathLike | None = None,
    installed: bool = True,
) -> CheckResult:
    """Check the servers that are running, the machine and the installed engines. Loads nothing, and sends no prompt.

    `model` is a server's URL or PID, to check that one alone; or a GGUF file or the name of an Ollama model, to see
    whether it fits. `llama_cpp` is the folder of llama-cli and llama-server, and `python` the interpreter that has
    llama-cpp-python. With a model or either of those, running servers are passed over. Without `installed`, the
    installed engines are checked only when no server is running, which saves a few seconds.

    An engine that does not start is a failed run. Raises UserError for a model or a server that cannot be read.
    """
    from perfdoctor.engines.running.target import is_pid_or_url
    from perfdoctor.machine.check import check_what_runs, run_check

    with own_errors(), warnings_shown(False):
        named = str(whole("model", model, 1)) if isinstance(model, int) else path_text("model", model)
        is_a_server = named is not None and is_pid_or_url(named) and not os.path.exists(named)
        # Ollama's tags can be numbers too, as in model:7.
        is_a_server = is_a_server and not re.fullmatch(r"(?!localhost:)[A-Za-z][\w./-]*:\d{1,3}", named or "")
        if is_a_server or (named is None and llama_cpp is None and python is None):
            return CheckResult(check_what_runs(named, switch("installed", installed)))
        return CheckResult(run_check(path("model", named), path("llama_cpp", llama_cpp), path_text("python", python)))
