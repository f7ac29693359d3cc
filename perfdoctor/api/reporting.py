"""api.report"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from perfdoctor.api.arguments import PathLike, text
from perfdoctor.api.boundary import own_errors
from perfdoctor.api.inputs import located, read_inputs, refuse_as_output
from perfdoctor.record.errors import UserError
from perfdoctor.record.outputs import write_whole


@dataclass
class Report:
    """A file that was written. Sizes are in bytes."""

    path: Path
    size: int
    removed: list[str]  # the kinds of private detail that were taken out
    holds: dict[str, int] = field(default_factory=dict)  # an attachment's files, unpacked
    trimmed: list[str] = field(default_factory=list)  # what an attachment leaves out in order to fit

    def __fspath__(self) -> str:
        return str(self.path)


def report(recording: PathLike = "latest", *, output: PathLike, form: str | None = None) -> Report:
    """Write a report with private details removed. `recording` is any one input that `diagnose` takes.

    The name of `output` chooses the format: a .zip to attach, a .md to paste, a .html page, or the runs as .csv.
    `form` is whose bug form to fill in: "llama.cpp", "llama-cpp-python" or "ollama".
    Raises UserError if it cannot be done.
    """
    from perfdoctor.analysis.diagnosis import diagnose
    from perfdoctor.reports.issue.bundle import as_bundle
    from perfdoctor.reports.issue.text import as_issue
    from perfdoctor.reports.page.render import as_page
    from perfdoctor.reports.privacy.redaction import private
    from perfdoctor.reports.tables import as_csv, runs_table

    with own_errors():
        path = Path(os.path.expanduser(text("output", output)))
        kind = chosen_format(path, form)
        source = located(text("recording", recording))
        refuse_as_output("--output", path, [source])

        whole = read_inputs([source])
        shown, removed = private(whole)
        result = diagnose(shown)
        if lost := {each.cause for each in diagnose(whole).findings} - {each.cause for each in result.findings}:
            removed.append(f"with these, the evidence for {', '.join(sorted(lost))}: add that by hand")
        written = Report(path, 0, removed)
        if kind == ".zip":
            bundle = as_bundle(shown, result, removed, form)
            content, written.holds, written.trimmed = bundle.content, bundle.sizes, bundle.trimmed
        elif kind == ".csv":
            content = as_csv(runs_table(result)).encode()
        else:
            content = (as_issue(shown, result, form) if kind == ".md" else as_page(shown, result, removed)).encode()
        write_output(path, content)
        written.size = len(content)
        return written


def write_output(path: Path, content: bytes) -> None:
    """Write the file that --output names, with its folder. Raises UserError if it cannot be done."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, [content])
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}. Choose another --output.") from error


def chosen_format(path: Path, form: str | None) -> str:
    from perfdoctor.reports.issue.text import FORMS

    kind = path.suffix.lower()
    if kind not in (".zip", ".md", ".html", ".csv"):
        raise UserError(f"the name of --output chooses the format. End {path} in .csv, .zip, .md or .html.")
    if form is not None and form not in FORMS:
        raise UserError(f"--form {form} is not known. Use one of: {', '.join(FORMS)}.")
    return kind
