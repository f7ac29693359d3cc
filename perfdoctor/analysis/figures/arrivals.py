"""When each chunk of each answer came, on the recording's clock."""

from bisect import bisect_left

from perfdoctor.record.recording import Recording, Slice

Arrivals = list[tuple[Slice, list[float]]]


def arrival_times(recording: Recording) -> Arrivals:
    working = sorted((s for s in recording.samples if s.phase in ("prompt", "generation")), key=lambda s: s.at)
    ordered = sorted((each for each in recording.slices if each.answer.times), key=lambda each: each.at)
    resident = {load.process for run in recording.runs for load in run.loads}
    found = []
    for piece, limit in zip(ordered, [*(each.at for each in ordered[1:]), float("inf")], strict=False):
        sent, place = piece.at, bisect_left(working, piece.at, key=lambda s: s.at)
        first = working[place] if place < len(working) else None
        if piece.first_token_at is not None:
            sent = piece.first_token_at - piece.answer.times[0]
        elif piece.process not in resident and first and first.at < limit and first.run == piece.run:
            # In an older recording, only the samples say when an engine that loads for each request was sent it.
            sent = max(sent, first.at - (piece.answer.times[0] if first.phase == "generation" else 0))
        found.append((piece, [sent + time for time in piece.answer.times]))
    return found
