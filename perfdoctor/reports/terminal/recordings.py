"""The list of recordings, in a terminal."""

import os
import re
import shlex
from collections.abc import Iterator
from datetime import datetime

from rich.text import Text

from perfdoctor.reports.escape import plain
from perfdoctor.reports.json_keys import Listed
from perfdoctor.reports.terminal.findings import Line, text_line


def recording_lines(listed: Listed) -> Iterator[Line]:
    date = datetime.fromisoformat(listed["date"]).astimezone().strftime("%Y-%m-%d %H:%M")
    state = "(unfinished)" if listed["finished"] is False else None
    heading = "  ".join(filter(None, [date, listed["command"] or "unreadable", listed["model"], state]))
    yield text_line(heading, "bold", 0)
    yield text_line(listed["verdict"] or listed["error"] or "")
    yield 2, Text(plain(_pasteable(listed["folder"])), "dim"), False


def _pasteable(folder: str) -> str:
    if os.name == "nt":
        return folder
    below_home = re.fullmatch(re.escape(os.path.expanduser("~")) + "/(.+)", folder)
    return f"~/{shlex.quote(below_home[1])}" if below_home else shlex.quote(folder)
