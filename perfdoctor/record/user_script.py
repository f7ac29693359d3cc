"""What is known of the Python script behind a run."""

from dataclasses import dataclass, field
from typing import Literal

# Keys of UserScript.places besides the keywords: where the model is made, and where it is first called.
LOAD, CALL = "Llama()", "the call"


@dataclass
class Callback:
    """Code of the user's that runs for every token."""

    name: str  # as "name()" or "the loop in name()". A request field of this name that is None leaves it out.
    kind: Literal["logits_processor", "stopping_criteria", "loop"]
    place: str  # file:line
    token_ms: float | None = None  # that it takes, by the clock around it


@dataclass
class UserScript:
    places: dict[str, str] = field(default_factory=dict)  # by keyword, the file:line that sets it
    callbacks: list[Callback] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # what it does that the measurement does not
