"""A workload."""

from dataclasses import dataclass, field
from typing import Any, Literal

Task = Literal["generate", "embed", "rerank"]


@dataclass
class Call:
    """The shape of one request in replayed traffic. A client sends its calls in order, each after the last's answer."""

    client: int
    at: float  # it is sent no sooner than this, in seconds from the start of the round
    prompt_tokens: int  # the whole prompt
    gen_tokens: int
    follows: int | None = None  # the earlier call whose prompt this one begins like
    shared_tokens: int = 0  # how far
    steady_tokens: int = 0  # how far it would, if the client only added to its history


@dataclass
class Profile:
    name: str = "quick"
    description: str = ""
    prompt: str | None = None  # the user's own text; without it, filler of prompt_tokens is used
    prompt_tokens: int = 128
    gen_tokens: int = 128
    depth: int = 0
    chat: bool = False
    stream: bool = True
    # Request fields in llama-server's spelling (top_k, n_probs, grammar, response_format). Nothing else is sent.
    request: dict[str, Any] = field(default_factory=dict)
    clients: int = 1  # that send at once
    turns: int = 1  # of each client's conversation, each adding prompt_tokens and the answer to its history
    system_tokens: int = 0  # a system prompt that all clients share
    tools: int = 0  # described beside it
    messages: list[dict[str, Any]] = field(default_factory=list)  # the user's own, of which `prompt` is the text
    calls: list[Call] = field(default_factory=list)  # replayed traffic, in place of clients and turns
    task: Task = "generate"

    @property
    def in_rounds(self) -> bool:
        """Whether a slice is a round of several requests."""
        return self.clients > 1 or self.turns > 1 or bool(self.calls) or self.task != "generate"

    @property
    def repeats_prompts(self) -> bool:
        """Whether it replays requests that begin like earlier ones, so that counts can show what a cache saves."""
        return any(call.steady_tokens for call in self.calls)

    @property
    def is_concurrent(self) -> bool:
        return self.clients > 1 or len({call.client for call in self.calls}) > 1

    @property
    def is_templated(self) -> bool:
        """Whether the engine reads the text inside more text of its own: a chat template, or a query to rank by."""
        return self.chat or self.task == "rerank"

    def tokens_a_client(self, prompt_tokens: int) -> int:
        """What one client's context holds after its last turn, if each turn's prompt is of this length."""
        return self.depth + self.system_tokens + self.turns * (prompt_tokens + self.gen_tokens)
