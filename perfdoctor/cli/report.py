import sys
from pathlib import Path
from typing import Annotated

import typer


def report(
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .zip to attach, a .md to paste, a .html page, or the runs as .csv.",
        ),
    ],
    recording: Annotated[
        Path | None,
        typer.Argument(help="A recording's folder, an attachment or a log (- is standard input). Default: latest."),
    ] = None,
    form: Annotated[
        str | None,
        typer.Option(
            metavar="PROJECT", help="Whose bug form: llama.cpp, llama-cpp-python or ollama. Default: by the runs."
        ),
    ] = None,
) -> None:
    """Write a bug report, a page or a table from a recording, with private details removed."""
    from perfdoctor import api
    from perfdoctor.api.reporting import chosen_format
    from perfdoctor.record.store import latest_folder
    from perfdoctor.reports.escape import plain

    if recording is None:
        chosen_format(output, form)
        recording = latest_folder()
        print(f"Reading the latest recording, {recording}", file=sys.stderr)
    written = api.report(recording, output=output, form=form)
    lists = {
        "It holds": [f"{name} ({_size(size)})" for name, size in written.holds.items()],
        "Removed": written.removed or ["nothing private was found"],
        "Trimmed to fit": written.trimmed,
    }
    lines = [f"Wrote {output} ({_size(written.size)})."]
    for title, items in lists.items():
        lines += [f"{title}:", *(f"  {item}" for item in items)] if items else []
    lines.append("Nothing was uploaded. Look it over before you share it.")
    print(plain("\n".join(lines)))


def _size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"
