"""Hosts that print few lines of their own. Those lines, or the folders that they install to, tell which it is."""

from perfdoctor.logs.model_load import ModelLoad
from perfdoctor.logs.rules.rule import INT, Match, hosted_by, rule
from perfdoctor.settings import hosts

for _host, _words, _pattern in (
    (hosts.LOCAL_AI, "LocalAI", r"\bLocalAI API is listening|Starting LocalAI using \d"),
    (hosts.JAN, "jan Jan", r"backend from .{0,200}[\\/][Jj]an[\\/](?:data[\\/])?(?:llamacpp|engines)[\\/]"),
    (hosts.TEXT_GENERATION_WEBUI, "UI", r"Starting Text [Gg]eneration [Ww]eb UI"),
    (hosts.LLAMAFILE, "llamafile_log_command import_cuda_impl", r"^(?:llamafile_log_command|import_cuda_impl): "),
    (hosts.LEMONADE, "lemonade lemonade_server", r"backend from .{0,200}[\\/]lemonade(?:_server)?[\\/]"),
    (hosts.LEMONADE, "Lemonade", r"Lemonade Server (?:v\d|started|is ready)"),
    (hosts.NODE_LLAMA_CPP, "prebuilt", r"The prebuilt binary for platform \""),
):
    rule(_words, _pattern, once=True)(hosted_by(_host))


@rule("gpu_layers", rf"Using gpu_layers=({INT}) \| ctx_size=({INT})")
def _web_ui_settings(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", hosts.TEXT_GENERATION_WEBUI.name)
    load.hint("gpu_layers", int(found[1]))
    if int(found[2]):
        load.hint("n_ctx", int(found[2]))
