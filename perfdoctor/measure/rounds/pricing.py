"""What a round costs, and how long its answers can be."""

import contextlib
import math
from dataclasses import dataclass, field

from perfdoctor.measure.pace import Costs
from perfdoctor.record.profile import Profile
from perfdoctor.workloads.conversations import clients_of, opening

SHORTEST_ANSWER = 16
LEAST_ROUNDS = 2  # a side, for any interval


@dataclass
class Prices:
    """The length of answers sets the queue, so it is cut only for want of time, and stays the same within a stage."""

    profile: Profile
    seconds_a_round: float = math.inf  # what the stage can afford
    tokens_by_stage: dict[str, int] = field(default_factory=dict)
    _costs: dict[str, tuple[float, float]] = field(default_factory=dict)  # by run: fixed, and for each token asked

    def guess(self, name: str, alone: Costs) -> None:
        """From one request, as if the engine did one thing at a time and kept its cache."""
        first = opening(self.profile, 0, 0, 1)
        words = requests = tokens = latest = 0.0
        for client in clients_of(self.profile, 0, 0, 1):
            with contextlib.suppress(StopIteration):
                turn = next(client)
                while True:
                    words += (1 - turn.shared) * len(" ".join(turn.inputs or [turn.prompt]).split())
                    requests, tokens, latest = requests + 1, tokens + turn.tokens, max(latest, turn.at)
                    turn = client.send("")
        reading = alone.prompt_seconds * words / max(1, len(" ".join(first.inputs or [first.prompt]).split()))
        if self._is_fixed:
            self._costs[name] = max(latest, reading + tokens * alone.token_seconds), 0.0
        else:
            self._costs[name] = reading, requests * alone.token_seconds

    def learn(self, name: str, tokens: int, seconds: float) -> None:
        fixed, each = self._costs.get(name, (seconds, 0.0))
        scale = seconds / (fixed + tokens * each or 1.0)
        self._costs[name] = fixed * scale, each * scale

    def tokens(self, stage: str) -> int:
        if stage in self.tokens_by_stage:
            return self.tokens_by_stage[stage]
        affordable = [(self.seconds_a_round - fixed) / each for fixed, each in self._costs.values() if each]
        return int(min(self.profile.gen_tokens, max(SHORTEST_ANSWER, min(affordable, default=math.inf))))

    def seconds(self, name: str, tokens: int) -> float:
        fixed, each = self._costs.get(name, (0.0, 0.0))
        return fixed + tokens * each

    @property
    def _is_fixed(self) -> bool:
        return bool(self.profile.calls) or self.profile.task != "generate"
