"""Where a gate's report goes."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from perfdoctor.record.errors import UserError
from perfdoctor.record.gate import GateReport
from perfdoctor.reports.ci.github import as_annotations, as_benchmark
from perfdoctor.reports.ci.json_output import as_json_text
from perfdoctor.reports.ci.junit import as_junit
from perfdoctor.reports.ci.markdown import as_markdown
from perfdoctor.reports.ci.terminal import as_text


@dataclass
class Outputs:
    json: bool = False
    annotations: bool = False
    json_file: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None
    benchmark: Path | None = None

    def check(self) -> None:
        """Before the budget is spent. Makes no folder: one may lie in --out, which must be empty at first."""
        paths = [path for path in (self.json_file, self.junit, self.markdown, self.benchmark) if path]
        if len({path.absolute() for path in paths}) < len(paths):
            raise UserError("Two reports were given the same file. Give each a name of its own.")
        for path in paths:
            existing = next(folder for folder in path.absolute().parents if folder.exists())
            if path.is_dir() or not existing.is_dir():
                raise UserError(f"{path} cannot be a file. Give the report a file name in a folder.")

    def print(self, report: GateReport, exit_code: int) -> None:
        sys.stdout.write(as_json_text(report, exit_code) if self.json else as_text(report))

    def write(self, report: GateReport, exit_code: int, strict: bool = True) -> None:
        """Unless `strict`, a file that cannot be written is left out: an earlier failure is the one to report."""
        if self.annotations:
            # A runner reads both streams, and standard output must stay one JSON object.
            (sys.stderr if self.json else sys.stdout).write(as_annotations(report, exit_code))
        files: list[tuple[Path | None, Callable[[], str]]] = [
            (self.json_file, lambda: as_json_text(report, exit_code)),
            (self.junit, lambda: as_junit(report, exit_code)),
            (self.markdown, lambda: as_markdown(report)),
            (self.benchmark, lambda: as_benchmark(report)),
        ]
        failures = []
        for path, render in files:
            try:
                if path:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(render(), encoding="utf-8")
            except OSError as error:
                failures.append(f"{path} ({error.strerror})")
        if failures and strict:
            raise UserError(f"cannot write {', '.join(failures)}. The verdict above stands.")
