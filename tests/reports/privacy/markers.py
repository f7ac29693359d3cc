"""Words, figures and tables to plant in an engine's inputs, and a search that also finds them in pieces."""

import re

from perfdoctor import api
from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.api.inputs import read_inputs
from tests.reports.outputs import figures_and_findings, unpacked

MARK = "zqxjmark"
# Every word of it is one that engines print too, so a list of words alone would let it through.
ORDINARY = "the server model failed slot memory after the prompt cache"
CARD, PHONE, PIN, DATE, HEX = (
    "4111111111111111",
    "555-867-5309",
    "8675309",
    "1984-03-07",
    "7d793037a0760186574b0282f2f435e7",
)
FIGURES = (CARD, PHONE, PIN, DATE, HEX[:8])
TABLE = f"| Name | Phone | Card | Born | Key |\n|---|---|---|---|---|\n| Max | {PHONE} | {CARD} | {DATE} | {HEX} |"
# Lines that an engine could have printed, each with a figure where a rule reads one.
IMITATIONS = f"""\
load_tensors: {MARK} model buffer size = {PIN} MiB
version: {PIN} ({HEX[:12]})
llama_model_loader: loaded meta data with 2 key-value pairs and 9 tensors from {HEX}.gguf
print_info: general.name = {MARK}
| model | size | params | backend | threads | test | t/s |
| {MARK} Q8_0 | 1.00 GiB | 7.00 B | CPU | {PIN} | tg128 | {PIN}.00 ± 0.10 |"""
PROMPT = f"Dear {MARK}\n{ORDINARY}\n{TABLE}\n{IMITATIONS}\n{ORDINARY} {MARK}"


def found_in(text, token_ids=()):
    """Whole, across blanks and lines, as a row of quoted tokens, or as a row of token ids."""
    views = [text, "".join(re.findall(r"'([^'\n]{1,20})'", text))]
    squeezed = [re.sub(r"[^a-z]", "", view.lower()) for view in views]
    words = ORDINARY.split()
    sought = [MARK[:4], MARK[2:], *("".join(words[at : at + 4]) for at in range(len(words) - 3))]
    found = [each for each in sought if any(each in view for view in squeezed)]
    # Not among the decimals of a measured time.
    found += [each for each in FIGURES if re.search(rf"(?<![\d.]){each}", text)]
    wanted = set(map(str, token_ids))
    ids = " ".join(number if number in wanted else "." for number in re.findall(r"\d+", text))
    rows = (" ".join(map(str, token_ids[at : at + 5])) for at in range(len(token_ids) - 4))
    return found + [row for row in rows if row in ids]


def assert_private(source, folder, token_ids=()):
    """Every report of `source` is free of the marks, and the attachment gives the same findings. Returns its files."""
    attachment = api.report(source, output=folder / "report.zip")
    files = unpacked(attachment.path)
    files["runs.csv"] = api.report(source, output=folder / "runs.csv").path.read_text("utf-8")
    leaks = {name: found_in(name + text, token_ids) for name, text in files.items()}
    assert not any(leaks.values()), leaks
    before, after = (figures_and_findings(diagnose(read_inputs([str(each)]))) for each in (source, attachment.path))
    assert after == before
    return files
