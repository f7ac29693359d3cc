"""Catches the first request that a script sends to a server, and turns it into a run of that server."""

import ipaddress
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from perfdoctor.engines.http.urls import is_local
from perfdoctor.engines.ollama.lookup import with_model_found
from perfdoctor.engines.ollama.server import address
from perfdoctor.engines.relay.exchange import Exchange
from perfdoctor.engines.relay.relay import Relay
from perfdoctor.record.errors import UserError
from perfdoctor.record.user_script import UserScript
from perfdoctor.settings.command import Captured, Command
from perfdoctor.settings.descriptions import ENDPOINT
from perfdoctor.settings.dialects.ollama_options import LOAD_OPTIONS, as_private
from perfdoctor.workloads.captured import profile_from_request

OPENAI, OLLAMA = "OPENAI_BASE_URL", "OLLAMA_HOST"


@dataclass
class Servers:
    """Relays that stand where the variables point. They pass on everything but a request for text."""

    urls: dict[str, str]  # by variable
    relays: dict[str, Relay]
    _seen: list[tuple[str, Exchange]] = field(default_factory=list)

    @property
    def variables(self) -> dict[str, str]:
        """The path is kept, as some scripts look at it."""
        return {name: relay.url + urlsplit(self.urls[name]).path for name, relay in self.relays.items()}

    def first_call(self) -> tuple[str, Exchange] | None:
        self._seen += [(name, exchange) for name, relay in self.relays.items() for exchange in relay.arrivals()]
        return next((each for each in self._seen if each[1].sent), None)


@contextmanager
def standing_in(command: Command) -> Iterator[Servers]:
    urls = server_urls({**os.environ, **command.env})
    with ExitStack() as stack:
        roots = {name: urlsplit(url)._replace(path="").geturl() for name, url in urls.items()}
        relays = {name: stack.enter_context(Relay(root, forwards_prompts=False)) for name, root in roots.items()}
        yield Servers(urls, relays)


def server_urls(env: Mapping[str, str | None]) -> dict[str, str]:
    """Unset, Ollama's client calls this machine. OpenAI's calls a paid service, which is not stood in for."""
    urls = {}
    with suppress(ValueError):
        parts = urlsplit(url := (env.get(OPENAI) or "").strip().rstrip("/"))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            urls[OPENAI] = url
    with suppress(UserError):  # a script that never looks at the variable is none the worse for it
        urls[OLLAMA] = address(env)
    return urls


def run_of_call(command: Command, name: str, variable: str, url: str, exchange: Exchange) -> Command:
    if variable not in command.env and not _is_nearby(url):
        raise UserError(
            f"{name} calls {urlsplit(url).hostname}, which may charge for every request. "
            f"To measure that server, name it in the line: --run '{variable}=URL python app.py'"
        )
    if (body := exchange.take_body()) is None:
        raise UserError(f"{name} sent its server something other than a JSON object. Give the server's URL instead.")
    asked: dict[str, Any] = {key: value for key, value in body.items() if key not in ("messages", "prompt", "input")}
    request = profile_from_request(asked, name).request
    request |= {"model": body["model"]} if isinstance(body.get("model"), str) and body["model"] else {}
    run = Command(ENDPOINT.kind, url=url, api_key=exchange.key or None, request=request | command.request)
    told = UserScript(lost=["the script's own code"])
    run = replace(with_model_found(run), captured=Captured(told))
    options = body["options"] if run.hosted and isinstance(body.get("options"), dict) else {}
    if not (loading := {key: value for key, value in options.items() if key in LOAD_OPTIONS and value is not None}):
        return run
    try:
        return replace(as_private(run), keywords=loading)
    except UserError as error:
        logging.getLogger("perfdoctor").warning("%s is measured without %s. %s", name, ", ".join(loading), error)
        told.lost += list(loading)
        return run


def _is_nearby(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return is_local(url) or "." not in host or host.endswith((".local", ".lan", ".internal"))
