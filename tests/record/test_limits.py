import pytest

from perfdoctor.record.limits import Room, TooLarge
from perfdoctor.record.recording import Recording, Run


def lines_taken(runs, line, is_slice, most):
    room = Room()
    room.take_runs(Recording(runs=[Run(str(n), "llama-server") for n in range(runs)]))
    for _ in range(most):
        room.take_line(line, is_slice)


@pytest.mark.parametrize(("is_slice", "lines"), [(True, 20_000), (False, 150_000)])
def test_lines_that_suit_two_runs_are_too_many_for_three_hundred(is_slice, lines):
    lines_taken(2, b'{"at":1}', is_slice, lines)
    with pytest.raises(TooLarge, match="more timings"):
        lines_taken(300, b'{"at":1}', is_slice, lines)
