"""JUnit XML: one test case for each check."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from perfdoctor.record.gate import GateReport
from perfdoctor.reports.ci import wording
from perfdoctor.reports.escape import plain


def as_junit(report: GateReport, exit_code: int) -> str:
    """An inconclusive check is skipped when the gate lets it pass, and an error when it does not."""
    verdict, result = report.verdict, report.result
    tags = {"regression": "failure", "error": "error", "skipped": "skipped"}
    tags["inconclusive"] = "error" if exit_code and verdict.outcome == "inconclusive" else "skipped"
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="perfdoctor gate")
    story = [result.verdict]
    story += [f"{heading}: {line}" for heading, lines in wording.diagnosis(verdict, result).items() for line in lines]
    for check in verdict.checks:
        case = SubElement(suite, "testcase", classname="perfdoctor.gate", name=wording.title(check))
        if tag := tags.get(check.outcome):
            SubElement(case, tag, message=_text([wording.describe(check)]), type=check.outcome).text = _text(story)
        else:
            SubElement(case, "system-out").text = _text([wording.describe(check)])
    SubElement(suite, "system-out").text = _text([*verdict.warnings, *wording.footnotes(verdict, result)])
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for element in (root, suite):
        element.attrib |= {name: str(len(suite.findall(path))) for name, path in counted.items()}
        element.set("time", f"{verdict.seconds:.1f}")
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode") + "\n"


def _text(lines: list[str]) -> str:
    return plain("\n".join(lines))
