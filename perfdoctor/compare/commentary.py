"""What `compare` says before it has finished: each suspect with its fix, and then the first rates."""

from perfdoctor.analysis.diagnosis import suspects
from perfdoctor.causes.catalogue import cause_by_id
from perfdoctor.measure.job import Job
from perfdoctor.record.finding import Finding
from perfdoctor.record.number import listed, number


class Commentary:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._told: list[Finding] = []
        self._loaded: set[str] = set()
        self._has_told_rates = False

    def before_any_load(self) -> None:
        """Tell the suspects that the lines themselves show. What no setting mends waits for a load to bear it out."""
        self._tell([finding for finding in self._likely() if finding.changes])

    def after_load(self) -> None:
        loaded = {run.name for run in self._job.recording.user_runs if run.loads}
        if loaded - self._loaded:
            self._loaded = loaded
            self._tell([finding for finding in self._likely() if finding.run in loaded])

    def after_slice(self) -> None:
        """Tell the rates, once every run has given an answer beyond its warm-up."""
        if self._has_told_rates:
            return
        recording, speeds = self._job.recording, self._job.slicer.speeds
        names = [name for name in self._job.plan.commands if recording.run(name).status == "ok"]
        answered = {piece.run for piece in recording.slices if piece.kind != "warmup"}
        if names and all(name in answered and name in speeds for name in names):
            self._has_told_rates = True
            if self._job.plan.profile.task == "generate":
                rates = ", ".join(f"{name} {number(1 / speeds[name].token_seconds)}" for name in names)
                self._job.progress.say(f"First rates: {rates} t/s", "bold")

    def tell_suspects(self) -> list[Finding]:
        """Tell those that the first answers have shown, and return all that are likely."""
        likely = self._likely()
        self._tell(likely)
        return likely

    def _likely(self) -> list[Finding]:
        return [finding for finding in suspects(self._job.recording) if finding.status == "likely"]

    def _tell(self, findings: list[Finding]) -> None:
        news: dict[tuple[str, str | None], list[Finding]] = {}
        for finding in filter(self._is_news, findings):
            news.setdefault((finding.cause, finding.fix), []).append(finding)
        for (cause, fix), alike in news.items():
            self._told += alike
            where = f" in {listed([finding.run for finding in alike])}" * (len(self._job.plan.commands) > 1)
            self._job.progress.say(f"Suspect: {cause}{where}. {alike[0].summary}", "yellow")
            for index, line in enumerate((fix or "").splitlines()):
                self._job.progress.say(f"{'       ' if index else '  Fix: '}{line}", "bold")

    def _is_news(self, finding: Finding) -> bool:
        """A load keeps the machine busy too, and a shortfall may yet be explained, so those wait for the end."""
        cause = cause_by_id(finding.cause)
        if finding.root or not cause or cause.of_the_machine or cause.is_last_resort:
            return False
        earlier = [told for told in self._told if told.cause == finding.cause]
        return not any(told.run == finding.run or told.fix == finding.fix for told in earlier)
