from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.reports.terminal.result import as_text
from tests.logs.served import result_of, visit
from tests.reports.scripted import comparison


def test_a_diagnosis_opens_with_the_split_and_fits_a_screen():
    lines = as_text(result_of(visit(0), visit(400), visit(800)), verbose=False).splitlines()
    assert lines[2].split() == ["load", "█" * 18, "60", "s", "3", "loads"]
    assert any("model-reloads, about 40 s" in line for line in lines)
    assert len(lines) <= 30 and max(map(len, lines)) <= 80


def test_a_measurement_totals_its_own_requests_and_does_not_show_them():
    result = diagnose(comparison())
    assert all(run.wait.requests and run.wait.generation_s and run.wait.queue_s is None for run in result.runs)
    assert not any(line.startswith("  generation ") for line in as_text(result, verbose=False).splitlines())
