"""perfdoctor explain: one cause in full, or the list."""

import shutil
from typing import Annotated

import typer

from perfdoctor.cli.output import print_json
from perfdoctor.record.errors import UserError

_WIDEST = 100


def explain(
    cause: Annotated[str | None, typer.Argument(help="A cause's id, such as logits-all.", show_default=False)] = None,
    json_output: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Explain one cause of slowness, or list them all."""
    from perfdoctor.causes.catalogue import all_causes, cause_by_id, similar_ids
    from perfdoctor.reports.catalogue import SETTING_DIFFERS, cause_as_json, cause_as_text, explanation, list_as_text
    from perfdoctor.reports.json_keys import Explanations

    width = min(_WIDEST, shutil.get_terminal_size().columns)
    if cause is None:
        if json_output:
            print_json(Explanations(causes=[explanation(each) for each in all_causes()]), indent=2)
        else:
            print(list_as_text(width))
        return
    wanted = cause.strip().lower().replace("_", "-").replace(" ", "-")
    found = SETTING_DIFFERS if wanted == SETTING_DIFFERS.id else cause_by_id(wanted)
    if not found:
        guess = f" Did you mean {' or '.join(similar)}?" if (similar := similar_ids(wanted)) else ""
        raise UserError(f"there is no cause {cause[:60]!r}.{guess} `perfdoctor explain` lists them all.")
    if json_output:
        print_json(cause_as_json(found), indent=2)
    else:
        print(cause_as_text(found, width))
