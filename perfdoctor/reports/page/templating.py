"""The templates of the pages, with everything escaped."""

from typing import TYPE_CHECKING, Any

from perfdoctor.reports.escape import plain

if TYPE_CHECKING:
    from jinja2 import Environment


def templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader(__package__ or "", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _printable(value: Any) -> Any:
    # Markup, a subclass of str, is what a macro has already made safe.
    return plain(value) if type(value) is str else value
