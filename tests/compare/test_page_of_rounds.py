from perfdoctor import api
from perfdoctor.record.store import open_recording
from perfdoctor.reports.page.timeline import _by_request, arrival_times
from perfdoctor.reports.page.token_times import _waits_ms


def test_every_turn_is_drawn_in_its_place(machine, tiny_model):
    result = api.compare(tiny_model, ["llama-server -c 8192"], turns=4, experiments=False, budget=120)
    recording = open_recording(result.folder)
    rounds = [piece for piece in recording.slices if piece.round and piece.kind != "warmup"]
    turns = [times for piece, times in _by_request(arrival_times(recording)) if piece.round and piece.kind != "warmup"]
    assert len(turns) == 4 * len(rounds) > 0
    assert len({times[0] for times in turns}) == len(turns)
    full_answers = [piece.answer.times for piece in recording.slices if piece.kind == "full" and not piece.round]
    waits = sum(len(times) - 1 for times in turns + full_answers)
    assert len(_waits_ms(recording, recording.runs[0].name)) == waits
