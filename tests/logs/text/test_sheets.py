"""llama-bench's CSV after a spreadsheet has saved it again."""

import csv
import io
import random
import re

import pytest

from tests.logs.samples import SAMPLES, runs_of

ORIGINAL = SAMPLES["bench-6191.csv"]
HEADER, *ROWS = csv.reader(io.StringIO(ORIGINAL))
FRACTION = re.compile(r"-?\d+\.\d+")


def saved(delimiter=",", figure=str, above="", rows=None):
    text = io.StringIO(above)
    text.seek(len(above))
    for row in rows or csv.reader(io.StringIO(ORIGINAL)):
        cells = [figure(f"{float(cell):.10g}") if FRACTION.fullmatch(cell) else cell for cell in row]
        csv.writer(text, delimiter=delimiter).writerow(cells)
    return text.getvalue()


def told(text):
    names = ("prompt_tps", "gen_tps", "flash_attn", "model_path", "model_mib", "tensor_split", "n_threads", "other")
    return [[getattr(run.facts, name) for name in names] for run in runs_of(text)]


def comma(figure):
    return figure.replace(".", ",")


def total(cells):
    return f"{sum(map(float, cells)):.0f}" if all(re.fullmatch(r"[\d.]+", cell) for cell in cells) else ""


FORMS = {
    "without quotes": saved(),
    "semicolons and decimal commas": saved(";", comma),
    "tabs": saved("\t"),
    "tabs and decimal commas": saved("\t", comma),
    "commas for both": saved(",", comma),
    "a title and an empty row": saved(";", above="My card, in March;;;\r\n;;;\r\n"),
    "a line that names the delimiter": saved(";", above="sep=;\r\n"),
    "thousands apart": saved(figure=lambda figure: f"{float(figure):,}"),
    "points taken for thousands": saved(";", lambda figure: figure.replace("6114.289055", "6.114.289.055")),
    "an empty first column": saved("\t", rows=[["", *row] for row in csv.reader(io.StringIO(ORIGINAL))]),
    "a header in capitals": saved(rows=[[name.upper() for name in HEADER], *ROWS]),
    "a header in words": saved(";", rows=[[name.replace("_", " ").title() for name in HEADER], *ROWS]),
    "a row of totals": saved(rows=[HEADER, *ROWS, [total(cells) for cells in zip(*ROWS, strict=True)]]),
    "a size in powers of ten": saved(";").replace("2163200", "2,1632E+06"),
}


@pytest.mark.parametrize("form", FORMS)
def test_it_reads_as_the_original(form):
    assert told(ORIGINAL)[0][:2] == [6114.289, 2163.365]
    assert told(FORMS[form]) == told(ORIGINAL)


def test_a_model_file_needs_no_extension():
    assert [row[3] for row in told(ORIGINAL.replace("tiny.gguf", "sha256-1f"))] == ["/models/sha256-1f"] * 2


def test_rows_far_below_their_header_count():
    header, first, *rest = saved(";").splitlines(True)
    assert [row[:3] for row in told(header + 2000 * first + "".join(rest))] == [row[:3] for row in told(ORIGINAL)]


def test_columns_in_any_order_and_damaged_cells():
    rng, rows = random.Random(0), list(csv.reader(io.StringIO(ORIGINAL)))
    for _ in range(20):
        order = rng.sample(range(len(rows[0])), len(rows[0]))
        shuffled = [[row[at] for at in order] for row in rows]
        assert told(saved(";", rows=shuffled)) == told(ORIGINAL)
        shuffled[1][rng.randrange(len(order))] = rng.choice(["", "#NAME?", "1E+99", '"', "-0", "²"])
        assert told(saved(";", rows=shuffled))[-1] == told(ORIGINAL)[-1]
