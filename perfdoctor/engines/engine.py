"""What the scheduler needs of any front end."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from perfdoctor.record.facts import Facts
from perfdoctor.record.profile import Task
from perfdoctor.record.recording import Answer, PythonProfile
from perfdoctor.record.samples import Phase

# Told the phase that begins and the engine's processes. It must return at once: tokens are being timed.
OnPhase = Callable[[Phase, list[int]], None]


@dataclass
class Request:
    prompt: str
    tokens: int
    fresh: bool = True  # False repeats the last prompt, and wants it served from the cache
    chat: bool = False
    stream: bool = True
    seed: int | None = None
    fields: dict[str, Any] = field(default_factory=dict)  # the profile's; the command's own go over them
    # A chat of more than one user message. `prompt` is then all of its text, for an engine that takes no messages.
    messages: list[dict[str, Any]] = field(default_factory=list)
    in_round: bool = False  # a prompt that does not fit is then a result, not an error
    in_company: bool = False  # other clients send at the same time
    on_text: Callable[[str], None] | None = None  # is given the answer's text, which a conversation sends back
    task: Task = "generate"
    inputs: list[str] = field(default_factory=list)  # texts to embed, or to rank against `prompt`


class Engine(ABC):
    """One run's front end. Every method may raise EngineError; stop() never does, and may be called twice."""

    # False when each request needs a process of its own: ask() then loads the model again, outside the timing.
    resident: bool = True
    # False for a server that the user started: only a request field can be changed, and it is never stopped.
    owned: bool = True

    def expect(self, request: Request) -> None:  # noqa: B027
        """Before start(): what the requests will be like. It saves the chat-only llama-cli a second load."""

    @abstractmethod
    def start(self, on_phase: OnPhase, on_progress: Callable[[str], None]) -> None:
        """Return once the model is loaded and the engine is idle."""

    @abstractmethod
    def ask(self, request: Request, on_phase: OnPhase) -> Answer:
        """Time one request. Announces "prompt", "generation" and "idle"; the engine is idle on return.

        An engine that is asked by HTTP must bear being asked from several threads at once.
        """

    def count_tokens(self, request: Request, on_phase: OnPhase) -> int | None:
        """Return how many tokens the engine reads for a short request, or None if it does not say. Nothing is timed."""
        return self.ask(replace(request, tokens=1, stream=False), on_phase).prompt_tokens

    @abstractmethod
    def facts(self) -> Facts:
        """What the engine itself tells: its log, its --help, /props, the worker. Also valid after stop()."""

    @abstractmethod
    def log(self) -> str:
        """Its output so far, bounded, without prompts or generated text. Also valid after stop()."""

    @abstractmethod
    def peak_memory_mib(self) -> float | None:
        """The most resident memory that it has held."""

    @abstractmethod
    def stop(self) -> None:
        """End every process that start() or ask() made."""

    def pause(self, paused: bool) -> None:  # noqa: B027
        """Freeze or thaw an idle engine that perfdoctor started. A frozen one may only be thawed or stopped."""

    def profile_python(self, request: Request, seconds: float) -> PythonProfile | None:
        """An untimed pass that shows where a Python front end spends its time."""
        return None
