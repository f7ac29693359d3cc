"""llama-batched-bench and llama-sweep-bench. A row is a number of sequences, a prompt length or a depth."""

import re

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.rule import INT, NUMBER, Match, nothing, rule

_COUNTS = {name: name for name in ("n_batch", "n_ubatch", "n_threads", "n_threads_batch")}
_COUNTS["n_gpu_layers"] = "gpu_layers"
_TIMES = rf"(?P<pp_s>{NUMBER}) \| (?P<pp_rate>{NUMBER}) \| (?P<tg_s>{NUMBER}) \| (?P<tg_rate>{NUMBER}) \|"
_ROW = re.compile(
    rf"\| (?P<pp>{INT}) \| (?P<tg>{INT}) \| (?:(?P<sequences>{INT}) \| )?(?P<depth>{INT}) \| (?=\d+\.){_TIMES}"
)


@rule("n_kv_max", rf"n_kv_max = (?P<n_ctx>{INT}),", LoadStage.SERVING, "sweep settings")
def _settings(load: ModelLoad, found: Match) -> None:
    load.hint("n_ctx", int(found["n_ctx"]))
    for key, value in re.findall(rf"\b({'|'.join(_COUNTS)}) = ({INT})", found.string):
        load.hint(_COUNTS[key], int(value))


rule("S_PP", r"\bPP \| TG \|.{1,40}\| S_PP t/s \|", LoadStage.SERVING, "sweep")(nothing)


@rule("|", _ROW.pattern, own=False)
def _row(load: ModelLoad, found: Match) -> None:
    # The first row of one sequence is the rate that one user gets. Others add up sequences, or start deeper.
    if "sweep" not in load.keys or load.requests.closed or int(found["sequences"] or 1) != 1:
        return
    load.requests.add("prompt", int(found["pp"]), 1000 * float(found["pp_s"]), load.line, float(found["pp_rate"]))
    load.requests.add("gen", int(found["tg"]), 1000 * float(found["tg_s"]), load.line, float(found["tg_rate"]))
    load.requests.closed = True
    if not found["sequences"] and int(found["depth"]):
        load.facts.other["n_depth"] = int(found["depth"])
