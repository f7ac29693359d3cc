"""Hosts that print few lines of their own. Those lines, or the folders that they install to, tell which it is."""

from perfdoctor.logs.model_load import ModelLoad
from perfdoctor.logs.rules.rule import INT, Match, Read, rule
from perfdoctor.settings import hosts


def _hosted_by(host: hosts.HostApp) -> Read:
    def read(load: ModelLoad, found: Match) -> None:
        # A command of the user's own may run a model or a build that lies in a host's folder.
        if not load.command:
            load.hint("host_app", host.name)

    return read


for _host, _words, _pattern in (
    (hosts.LOCAL_AI, "LocalAI", r"\bLocalAI API is listening|Starting LocalAI using \d"),
    (hosts.JAN, "jan Jan", r"backend from .{0,200}[\\/][Jj]an[\\/](?:data[\\/])?(?:llamacpp|engines)[\\/]"),
    (hosts.TEXT_GENERATION_WEBUI, "UI", r"Starting Text [Gg]eneration [Ww]eb UI"),
    (hosts.LLAMAFILE, "llamafile_log_command import_cuda_impl", r"^(?:llamafile_log_command|import_cuda_impl): "),
    (hosts.LEMONADE, "lemonade lemonade_server", r"backend from .{0,200}[\\/]lemonade(?:_server)?[\\/]"),
    (hosts.LEMONADE, "Lemonade", r"Lemonade Server (?:v\d|started|is ready)"),
    (hosts.NODE_LLAMA_CPP, "prebuilt", r"The prebuilt binary for platform \""),
):
    rule(_words, _pattern, once=True)(_hosted_by(_host))


@rule("gpu_layers", rf"Using gpu_layers=({INT}) \| ctx_size=({INT})")
def _web_ui_settings(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", hosts.TEXT_GENERATION_WEBUI.name)
    load.hint("gpu_layers", int(found[1]))
    if int(found[2]):
        load.hint("n_ctx", int(found[2]))
