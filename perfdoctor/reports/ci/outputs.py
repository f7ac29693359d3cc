"""Where a gate's report goes."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from perfdoctor.record.errors import UserError
from perfdoctor.record.gate import GateReport
from perfdoctor.record.outputs import is_same, is_stream, write_whole
from perfdoctor.record.store import is_part_of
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
    inputs: Sequence[Path] = ()  # what the gate reads
    out: Path | None = None  # the folder of its own recording

    def check(self) -> None:
        """Raise UserError for a file that must not be written. Makes no folder, since --out must start empty."""
        paths = [path for path in (self.json_file, self.junit, self.markdown, self.benchmark) if path]
        for path in paths:
            if objection := self._objection_to(path):
                raise UserError(f"{path} {objection}. Give the report another file name.")
        files = [path for path in paths if not is_stream(path)]
        if any(is_same(*pair) for pair in combinations(files, 2)):
            raise UserError("Two reports were given the same file. Give each a name of its own.")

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
            if not path or self._objection_to(path):
                continue
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(path, [render().encode()])
            except OSError as error:
                failures.append(f"{path} ({error.strerror})")
        if failures and strict:
            raise UserError(f"cannot write {', '.join(failures)}. The verdict above stands.")

    def _objection_to(self, path: Path) -> str | None:
        """Return why no report may be written at this path, or None if one may."""
        if is_stream(path):
            return None
        if any(is_part_of(path, source) for source in self.inputs):
            return "is an input of this gate, and would be lost"
        if self.out and is_part_of(path, self.out):
            return "is part of the recording in --out"
        nearest_parent = next(folder for folder in path.absolute().parents if folder.exists())
        if path.is_dir() or not nearest_parent.is_dir():
            return "cannot be a file"
        if _is_model(path):
            return "is a model, and would be lost"
        return None


def _is_model(path: Path) -> bool:
    """Return whether this is a GGUF file. An engine reads some that no argument names: shards, and Ollama's blobs."""
    try:
        with path.open("rb") as file:
            return file.read(4) == b"GGUF"
    except OSError:
        return False
