"""Looking at the servers that are running, without sending them any work."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from perfdoctor.causes.evidence.rebuild import wanted_backend
from perfdoctor.engines.discovery.inspect import interpreter_of
from perfdoctor.engines.running.look import Look, look_at
from perfdoctor.engines.running.processes import Server
from perfdoctor.machine.checkup import checkup
from perfdoctor.machine.serving import judged
from perfdoctor.probes.gpu.toolkit import find_toolkit
from perfdoctor.probes.host import read_host
from perfdoctor.probes.memory.bandwidth import add_bandwidth
from perfdoctor.record.checkup import Checkup, Serving
from perfdoctor.record.earlier import earlier_rates
from perfdoctor.record.facts import Facts
from perfdoctor.record.host import Host
from perfdoctor.record.scrub import without_secrets
from perfdoctor.settings.dialects.ollama_options import DEFAULT_ADDRESS
from perfdoctor.settings.render import render


def check_servers(servers: list[Server]) -> list[Checkup]:
    """Return a checkup for each server."""
    host = read_host()
    with ThreadPoolExecutor() as pool:
        looks = list(pool.map(lambda server: look_at(server.target, host), servers))
    # The servers hold part of the cards' memory themselves, which must not pass for another program's.
    host.gpus = [replace(gpu, free_mib=None) for gpu in host.gpus]
    if any(look.model for look in looks):
        add_bandwidth(host)
    return [_checkup(server, look, host) for server, look in zip(servers, looks, strict=True)]


def _checkup(server: Server, look: Look, host: Host) -> Checkup:
    target, run = server.target, look.run
    is_here = target.process is not None
    title = server.title if is_here else run.facts.host_app or run.facts.front_end or server.title
    run.name, run.command = server.name.replace(server.title, title), without_secrets(run.command)
    run.facts.command = run.facts.command and without_secrets(run.facts.command)
    run.facts.quotes = {name: list(map(without_secrets, lines)) for name, lines in run.facts.quotes.items()}
    host.earlier_rates = earlier_rates(host, look.model.fingerprint) if look.model else []
    python = (look.line and interpreter_of(look.line)) or ["python"]
    toolkit = find_toolkit(wanted_backend(Facts(), host))
    found = checkup(host, look.model, [run], toolkit, python[0], is_here=is_here)
    serving = Serving(
        run.name, title, target.process.pid if target.process else None, target.url and without_secrets(target.url)
    )
    serving.must_stop = bool(look.line and not look.has_room)
    serving.next_step = without_secrets(shlex.join(["perfdoctor", *_next_step(server, look)]))
    return judged(serving, found, is_here)


def _next_step(server: Server, look: Look) -> list[str]:
    """Return the arguments of the one command that would measure the server, and prove its fix."""
    url, facts = server.target.url, look.run.facts
    if look.run.engine == facts.host_app:
        if not facts.model_name:
            return ["check", "MODEL"]
        at_its_address = ["--run", f"{url} --model {facts.model_name}"]
        return ["compare", *([facts.model_name] if url == DEFAULT_ADDRESS else at_its_address)]
    if look.line and not look.has_room:
        return ["compare", "--run", render(look.line).partition("\n")[0]]
    if url:
        return ["compare", "--run", url]
    return (
        ["compare", look.model.path]
        if look.model
        else ["watch", str(server.target.process and server.target.process.pid)]
    )
