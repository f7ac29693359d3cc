"""What a gate takes from earlier jobs, and leaves for later ones."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from perfdoctor.gate.measuring import Measured
from perfdoctor.history.entries import gate_entry
from perfdoctor.history.file import append, check_writable, now, open_history
from perfdoctor.history.labels import checked_label, default_label
from perfdoctor.history.own import earlier_gates, keep_entries
from perfdoctor.record.errors import UserError
from perfdoctor.record.history import Entry, History
from perfdoctor.record.store import is_part_of
from perfdoctor.reports.privacy.job_log import for_job_log


class Memory:
    """With no history file, the user's own earlier gates show the machine's noise, but no losses are added up."""

    def __init__(self, file: Path | None, label: str | None, recordings: Sequence[Path]) -> None:
        """Raise UserError now for whatever would keep the job out of the file afterwards."""
        if label is not None and file is None:
            raise UserError("--label names this job in a history. Add --history FILE.")
        self._file = file
        self._label = None if label is None else checked_label(label, "--label")
        self.history: History | None = None
        if file:
            if any(is_part_of(file, other) for other in recordings):
                raise UserError(f"{file} is an input of this gate, or part of its recording. Give --history another.")
            self.history = open_history(file)
            check_writable(file)

    def earlier(self) -> list[Entry]:
        return self.history.entries if self.history else earlier_gates()

    def entry_for(self, measured: Measured) -> Entry | None:
        """Return None for a job in which a side failed or was never timed."""
        if any(run.status != "ok" for run in measured.recording.runs):
            return None
        entry = gate_entry(measured.recording, now())
        if not entry.changes:
            return None
        return replace(entry, label=self._label or default_label(entry)) if self._file else entry

    def keep(self, entry: Entry, measured: Measured) -> list[str]:
        """Return a warning if the history could not be written, which must not cost the verdict."""
        if measured.folder:
            keep_entries(measured.folder, [entry])
        if self._file and self.history and all(entry.id != known.id for known in self.history.entries):
            try:
                append(self._file, entry)
            except UserError as error:
                return [for_job_log(f"This job is not in the history: {error}")]
        return []
