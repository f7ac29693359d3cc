"""Claude Code's changing stamp is blamed only where the server reads it."""

from dataclasses import replace

import pytest

from tests.watch.relayed.real import words
from tests.watch.relayed.scripted import LLAMA_SERVER, OLLAMA, Server

LINE = "x-anthropic-billing-header: cc_version=2.1.0; cc_entrypoint=cli; cch={};"
SYSTEMS = {
    "blocks": lambda stamp: [{"type": "text", "text": LINE.format(stamp)}, {"type": "text", "text": words(900, 1)}],
    "text": lambda stamp: LINE.format(stamp) + words(900, 1),
}


def second_miss(facts, system, route="messages"):
    """Another conversation comes between two turns, and nothing is cached."""
    server = Server(facts)
    server.ask({"system": system("1a2b3"), "messages": [words(50, 2)]}, route=route, cached=0)
    server.ask({"messages": [words(200, 3)]}, key="titles", cached=0)
    return server.ask({"system": system("4c5d6"), "messages": [words(50, 2), words(9, 4)]}, route=route, cached=0).miss


@pytest.mark.parametrize("system", SYSTEMS.values(), ids=SYSTEMS)
@pytest.mark.parametrize(
    ("facts", "miss"),
    [
        (LLAMA_SERVER, "slot"),
        (replace(LLAMA_SERVER, build=8906), "slot"),
        (replace(LLAMA_SERVER, build=8905), "id"),
        (replace(OLLAMA, front_end="ollama"), "id"),
    ],
)
def test_a_lost_slot_is_blamed_on_the_stamp_only_where_the_server_keeps_it(facts, system, miss):
    assert second_miss(facts, system) == miss


def test_a_stamp_that_llama_server_does_not_blank_is_blamed():
    assert second_miss(LLAMA_SERVER, SYSTEMS["text"], route="chat") == "id"
    assert second_miss(LLAMA_SERVER, lambda stamp: SYSTEMS["text"](stamp + "7")) == "id"
    assert second_miss(LLAMA_SERVER, lambda stamp: " " + SYSTEMS["text"](stamp)) == "id"
