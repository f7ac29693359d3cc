"""The two failures that are reported without a traceback."""


class UserError(Exception):
    """The job cannot be done as asked. The message names the cause and the next step."""


class EngineError(Exception):
    """One engine failed; the other runs go on. The message names the cause."""

    def __init__(self, reason: str, last_lines: list[str] | None = None) -> None:
        super().__init__(reason)
        self.last_lines = last_lines or []


STAYED_BUSY = "the server stayed too busy to answer"


class Busy(EngineError):
    """A server turned a request away for now."""

    def __init__(self, status: int, retry_after: float | None) -> None:
        super().__init__(f"{STAYED_BUSY} (HTTP {status}): measure it at a quieter time")
        self.retry_after = retry_after
