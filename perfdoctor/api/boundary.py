"""What may leave a call: our two errors, without secrets, and no output that was not asked for."""

from collections.abc import Iterator
from contextlib import contextmanager

from perfdoctor.record.errors import EngineError, UserError
from perfdoctor.record.scrub import without_secrets


@contextmanager
def own_errors() -> Iterator[None]:
    # A traceback would also print the error behind this one, secrets and all.
    try:
        yield
    except (UserError, EngineError) as error:
        error.args = (without_secrets(str(error)),)
        if isinstance(error, EngineError):
            error.last_lines = [without_secrets(line) for line in error.last_lines]
        raise error from None
    except OSError as error:
        raise UserError(without_secrets(str(error))) from None


@contextmanager
def warnings_shown(shown: bool) -> Iterator[None]:
    """logging prints a warning that finds no handler. The caller's own handlers get it either way."""
    import logging

    logger, handler = logging.getLogger("perfdoctor"), logging.NullHandler()
    if not shown:
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
