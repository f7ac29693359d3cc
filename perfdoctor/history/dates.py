"""A column of dates, as a program wrote it or a spreadsheet saved it again."""

import re
from datetime import datetime, timezone

from perfdoctor.record.errors import UserError

_YEAR_FIRST = re.compile(r"\d{4}")
_LLAMA_BENCH_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def dates_of(texts: list[str], name: str) -> list[str]:
    """Return each date in ISO 8601, and an empty text for an empty one. A date without a zone is taken for UTC.

    01/02/2024 is read in whichever way makes sense of the whole column, and refused if both or neither do.
    """
    distinct = [text for text in dict.fromkeys(texts) if text]
    readings = [_read(distinct, is_day_first) for is_day_first in (False, True) if _may_be(is_day_first, distinct)]
    whole = [reading for reading in readings if None not in reading]
    if not whole:
        text = distinct[readings[0].index(None)]
        raise UserError(f"{name} has {text[:40]!r} among its dates. Write them all like 2026-01-31.")
    if len(whole) > 1 and whole[0] != whole[1]:
        text = next(text for text, one, other in zip(distinct, *whole, strict=True) if one != other)
        whole = [reading for reading in whole if _is_in_order(reading)]
        if len(whole) != 1:
            raise UserError(f"{name} has the date {text!r}, which can be read in two ways. Write it like 2026-01-31.")
    known = dict(zip(distinct, whole[0], strict=True))
    return [known.get(text) or "" for text in texts]


def _may_be(is_day_first: bool, texts: list[str]) -> bool:
    return not is_day_first or not all(map(_YEAR_FIRST.match, texts))


def _read(texts: list[str], is_day_first: bool) -> list[str | None]:
    return [_date(text, is_day_first and not _YEAR_FIRST.match(text)) for text in texts]


def _date(text: str, is_day_first: bool) -> str | None:
    from dateutil.parser import parse

    try:
        if _LLAMA_BENCH_TIME.fullmatch(text):
            # Parsing these, of which there may be thousands, would take as long as all the rest.
            return datetime.fromisoformat(text.replace("Z", "+00:00")).isoformat()
        date = parse(text, dayfirst=is_day_first, default=datetime(1970, 1, 1))
        date = date.replace(tzinfo=date.tzinfo or timezone.utc).astimezone(timezone.utc)
    except (ValueError, OverflowError, OSError):
        return None
    # The parser swaps the day and the month where only that makes a date, and takes a lone number for a day.
    numbers = re.match(r"(\d{1,2})[/.-](\d{1,2})[/.-]", text)
    is_swapped = numbers is not None and int(numbers[2 if is_day_first else 1]) > 12
    return None if is_swapped or date.year <= 1970 else date.isoformat(timespec="seconds")


def _is_in_order(dates: list[str | None]) -> bool:
    known = [date or "" for date in dates]
    return sorted(known) in (known, known[::-1])
