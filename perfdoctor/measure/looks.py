"""When a stage has new evidence that is worth a decision."""

from perfdoctor.record.recording import Recording

# Fewer pairs than this give an interval too wide to be worth a load.
LEAST_BLOCKS = 8


def is_time_to_look(recording: Recording, run: str, stage: str, least_blocks: int = LEAST_BLOCKS) -> bool:
    """Return whether the run has had enough slices, in an order that favours no side."""
    timed = recording.slices_of(run, stage)
    if not timed:
        return False
    # One at a time, this is asked only after a whole visit. A single round has counts, which may settle it.
    if not timed[-1].side_by_side or timed[-1].round:
        return True
    # Each order of the runs is followed by its reverse.
    return len(timed) >= least_blocks and len(timed) % 2 == 0
