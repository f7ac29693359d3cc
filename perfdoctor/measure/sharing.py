"""Which commands one process can answer for. A sampler comes with each request, so changing it needs no load."""

from dataclasses import replace

from perfdoctor.record.change import Change
from perfdoctor.settings.command import Command
from perfdoctor.settings.table import REQUEST_PREFIX, TABLE


def one_process_serves(command: Command, other: Command) -> bool:
    return _takes_requests(command) and as_started(command) == as_started(other)


def as_started(command: Command) -> Command:
    """Without the fields that travel with each request."""
    return replace(command, request={}) if _takes_requests(command) else command


def at_load(change: Change) -> Change:
    """The part of a change that no request can carry."""
    sent = [
        name for name in change.settings if name.startswith(REQUEST_PREFIX) or (name in TABLE and TABLE[name].request)
    ]
    return replace(change, settings={name: value for name, value in change.settings.items() if name not in sent})


def _takes_requests(command: Command) -> bool:
    return command.about.changes_per_request and command.about.source == "started"
