from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.vram import expert_layers_for_cpu
from perfdoctor.record.change import Change
from perfdoctor.settings.dialects.ollama import runs_llama_server
from perfdoctor.state.case import Case
from perfdoctor.state.cost import Cost, cost_against
from perfdoctor.state.lines import layer_lines
from perfdoctor.state.offload import has_override, partly_offloaded
from perfdoctor.state.scenario import scenario_of
from perfdoctor.state.shape import is_mixture, layer_count


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    experts = case.model.n_expert if case.model else facts.n_expert
    if not is_mixture(case) or not partly_offloaded(case):
        return None
    needed, total = expert_layers_for_cpu(case), layer_count(case)
    # Fitting moves the experts out first, and a model that fits needs neither kind of split.
    if has_override(case) or case.log.experts_fitted or needed == 0:
        return None
    counts = [count for count in (needed, needed + 2) if total and count < total - 1] if needed else []
    # Neither an older Ollama nor the binding can place tensors by name.
    can_override = (not case.app.schedules or runs_llama_server(facts)) and not case.about.is_binding
    return Suspicion(
        "likely" if experts and can_override else "possible",
        "A mixture of experts is split by whole layers, so attention that would fit on the GPU runs on the CPU",
        layer_lines(case) + case.show("n_expert" if experts else "model_name")[:1],
        _cost(case, needed) or 0.1,
        [Change({"gpu_layers": -1, "n_cpu_moe": count}) for count in (*counts, -1)] if can_override else [],
        None if can_override else "Run it in llama-server with -ngl 99 --cpu-moe",
        "gpu_layers",
        settle="a run with every layer offloaded and --cpu-moe",
    )


def _cost(case: Case, needed: int | None) -> Cost | None:
    """Where the free memory is unknown, as many layers' experts are taken to stay in RAM as layers do now."""
    now = scenario_of(case)
    in_ram = now.shares[-1].layers if needed is None else needed
    return cost_against(case, now.changed({"gpu_layers": -1, "n_cpu_moe": in_ram}))


CAUSE = Cause(
    id="moe-split-by-layers",
    title="A mixture of experts is split by layers",
    explanation="Experts are most of such a model's size, but a token reads only a few of them, while it reads all of "
    "the attention weights. GPU memory is best spent on attention for every layer, with experts in RAM.",
    signs="A partial offload of a model with experts, and no override.",
    look_alikes="A full count of layers with most of the weights in RAM is the good state for this kind of model.",
    remedy="Offload every layer, and keep as many layers' experts on the CPU as needed with `--n-cpu-moe`.",
    detect=detect,
    follows_from=("vram-taken", "context-too-large"),
    is_predicted=True,
)
