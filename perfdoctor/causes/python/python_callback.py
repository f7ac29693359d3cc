from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.record.change import Change
from perfdoctor.record.recording import PythonProfile
from perfdoctor.record.user_script import Callback
from perfdoctor.settings.table import REQUEST_PREFIX
from perfdoctor.state.case import Case
from perfdoctor.state.cost import Cost

_LEAST_SHARE = 0.05  # of a token's time


def detect(case: Case) -> Suspicion | None:
    script, token_ms = case.facts.script, case.token_ms
    if not script or not token_ms:
        return None
    shares = [(min(1.0, (each.token_ms or 0.0) / token_ms), each) for each in script.callbacks]
    slow = [(share, each) for share, each in sorted(shares, key=lambda pair: -pair[0]) if share >= _LEAST_SHARE]
    if not slow:
        return None
    share, worst = slow[0]
    evidence = [f"{each.name} at {each.place}: {each.token_ms:.1f} ms of {token_ms:.1f} a token" for _, each in slow]
    profile = case.run.python_profile
    sampled = _sampled_share(profile, worst) if profile else 0.0
    source = f"by {profile.tool}" if profile and sampled else "by the clock around it"
    return Suspicion(
        "likely",
        f"{worst.name} at {worst.place} takes {sampled or share:.0%} of a token's time, {source}",
        evidence,
        Cost(generation=min(1.0, sum(share for share, _ in slow))),
        changes=[Change({REQUEST_PREFIX + each.name: None for _, each in slow})],
        behaviour=f"left out, {' and '.join(each.name for _, each in slow)} would no longer run",
    )


def _sampled_share(profile: PythonProfile, callback: Callback) -> float:
    """Return the share of the samples that were taken inside the callback. A loop that waits is in none of them."""
    if callback.kind == "loop":
        return 0.0
    frame = f";{callback.name.partition('(')[0]} ("
    inside = sum(count for stack, count in profile.stacks.items() if frame in stack)
    return inside / (sum(profile.stacks.values()) or 1)


CAUSE = Cause(
    id="python-callback",
    title="The script's own code runs between tokens",
    explanation="A logits processor, a stopping criterion and the loop that reads the stream all run once for each "
    "token, and the next token waits for them. A Python loop over the vocabulary can take longer than the model.",
    signs="With `--run 'python app.py'`, a clock around each of them shows a twentieth of a token's time or more. "
    "py-spy gives the share, and leaving the code out proves it.",
    look_alikes="The binding's own work between tokens is `python-overhead`.",
    remedy="Work on the scores as a numpy array, do once what does not change, and hand slow output to another thread.",
    detect=detect,
    slows="generation",
)
