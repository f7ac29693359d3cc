"""Markdown for a job summary or a pull request's comment."""

from perfdoctor.record.gate import GateReport
from perfdoctor.reports.ci import wording
from perfdoctor.reports.escape import markdown

# Keeps the whole within the 65,536 characters of a comment.
_LONGEST_LINE = 1000


def as_markdown(report: GateReport) -> str:
    verdict, result = report.verdict, report.result
    table = ["| Check | Outcome | Baseline | Candidate | Change (95% interval) | Limit |", "|---|---|--:|--:|---|--:|"]
    for check in verdict.checks:
        outcome = check.outcome if check.outcome in ("passed", "skipped") else f"**{check.outcome}**"
        figures = [*wording.levels(check, result), wording.change(check) or check.detail, wording.limit(check)]
        table.append(f"| {wording.title(check)} | {outcome} | {' | '.join(map(_inline, figures))} |")
    parts = [f"## perfdoctor gate: {verdict.outcome}", _inline(result.verdict), "\n".join(table)]
    parts += [f"> **Warning:** {_inline(warning)}" for warning in verdict.warnings]
    sections = {**wording.diagnosis(verdict, result), "Measurement": list(wording.footnotes(verdict, result))}
    for heading, lines in sections.items():
        parts += [f"### {heading}", "\n".join(f"- {_inline(line)}" for line in lines)] if lines else []
    return "\n\n".join(parts) + "\n"


def _inline(text: str) -> str:
    return markdown(text[:_LONGEST_LINE])
