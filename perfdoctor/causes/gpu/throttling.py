from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.state.cards import own_readings
from perfdoctor.state.case import Case
from perfdoctor.state.weights import cpu_share

_REASONS = {"thermal": "its temperature", "hw-slowdown": "a hardware slowdown", "power-brake": "its power supply"}


def detect(case: Case) -> Suspicion | None:
    if cpu_share(case) == 1:
        return None
    samples = [sample for phase, sample in case.run.usage.items() if phase in ("generation", "prompt")]
    found = []
    for sample in samples:
        for index, _, gpu in own_readings(case, sample):
            if (gpu.busy or 0) < 30:
                continue
            speed = gpu.clock_mhz / gpu.max_clock_mhz if gpu.clock_mhz and gpu.max_clock_mhz else None
            reasons = [_REASONS[name] for name in gpu.throttle if name in _REASONS]
            # Healthy cards sit at their power cap, a little below their highest clock.
            starved = speed is not None and speed < 0.5 and (gpu.busy or 0) >= 80
            if not starved and (not reasons or (speed or 0) >= 0.9):
                continue
            shown = [f"GPU {index} during {sample.phase}: {gpu.busy:.0f}% busy"]
            shown += [f"{gpu.clock_mhz:.0f} of {gpu.max_clock_mhz:.0f} MHz"] if speed else []
            shown += [f"{gpu.temperature_c:.0f} °C"] if gpu.temperature_c else []
            found.append(
                Suspicion(
                    "likely" if reasons else "possible",
                    f"GPU {index} is held back by {reasons[0] if reasons else 'a power limit or profile'}",
                    [", ".join(shown + gpu.throttle)],
                    # Generation depends on the memory's clock more than on this one.
                    0.6 * (1 - speed) if speed else 0.15,
                    advice="Improve the cooling"
                    if "thermal" in gpu.throttle
                    else "Use mains power, a performance profile and the card's full power limit",
                    settle="the same run on a cool machine, on mains power",
                )
            )
    return max(found, key=lambda suspicion: suspicion.weight, default=None)


CAUSE = Cause(
    id="throttling",
    title="The GPU is throttled",
    explanation="A card that is too hot, short of power or on a battery lowers its clock. The rate then falls during a "
    "run, or differs from one day to the next, with nothing in the log.",
    signs="While it works, the driver reports a thermal or hardware slowdown, or the clock is under half its maximum.",
    look_alikes="A busy, healthy card sits at its power cap. An idle one lowers its clock. The rate also falls as the "
    "context fills.",
    remedy="Better cooling, mains power and a performance profile.",
    detect=detect,
)
