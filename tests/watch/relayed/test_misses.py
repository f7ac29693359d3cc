"""Why the cache missed, and that it is not said to where it did not."""

import random
import uuid
from dataclasses import replace

import pytest

from perfdoctor.logs.read import facts_from_text
from tests.watch.relayed.real import words
from tests.watch.relayed.scripted import LLAMA_SERVER, OLLAMA, READ_S, Server

MISS = "prompt-cache-miss"
SYSTEM = words(1500, "system")
TOOLS = [{"type": "function", "function": {"name": f"tool{n}", "description": words(60, n)}} for n in "abcdef"]


def history(turn, seed=0, first=0, thought=lambda turn: ""):
    messages = []
    for each in range(first, turn + 1):
        messages.append({"role": "user", "content": words(150, f"{seed} user {each}")})
        messages.append({"role": "assistant", "content": thought(each) + words(120, f"{seed} said {each}")})
    return messages[:-1]


def chat(turn, system=SYSTEM, tools=TOOLS, messages=None, **more):
    return {"messages": [{"role": "system", "content": system}, *(messages or history(turn))], "tools": tools, **more}


def shuffled(items, turn):
    return items[turn % len(items) :] + items[: turn % len(items)]


def latest_thought(turn):
    return history(turn, thought=lambda each: f"<think>{words(80, each)}</think>" if each == turn - 1 else "")


def anthropic(turn, system=SYSTEM):
    messages = [{**each, "content": [{"type": "text", "text": each["content"]}]} for each in history(turn)]
    messages[-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
    return {"system": [{"type": "text", "text": system}], "messages": messages}


def in_chinese(turn):
    return "".join(map(chr, random.Random(1).choices(range(0x4E00, 0x5E00), k=4000 + 200 * turn)))


FAULTS = {
    "a clock": ("time", lambda turn: chat(turn, f"Now: 2026-03-01 09:{turn:02}:00\n{SYSTEM}")),
    "a clock at the end": ("time", lambda turn: chat(turn, f"{SYSTEM}\nIt is 9:{turn:02} pm.")),
    "a date in words": ("time", lambda turn: chat(turn, f"Today is March {turn + 1}, 2026. {SYSTEM}")),
    "seconds since 1970": ("time", lambda turn: chat(turn, f"t={1772000000 + 7 * turn} {SYSTEM}")),
    "anthropic's system": ("time", lambda turn: anthropic(turn, f"09:{turn:02} {SYSTEM}")),
    "responses": ("time", lambda turn: {"instructions": f"09:{turn:02} {SYSTEM}", "input": history(turn)}),
    "a plain prompt": ("time", lambda turn: {"prompt": f"09:{turn:02} {SYSTEM} {words(50 * turn, 1)}"}),
    "no spaces": ("time", lambda turn: {"prompt": f"现在是09:{turn:02}。{in_chinese(turn)}"}),
    "a uuid": ("id", lambda turn: chat(turn, f"id {uuid.UUID(int=random.Random(turn).getrandbits(128))} {SYSTEM}")),
    "a counter": ("id", lambda turn: chat(turn, f"Turn {turn}. {SYSTEM}")),
    "tools shuffled": ("tool-order", lambda turn: chat(turn, tools=shuffled(TOOLS, turn))),
    "their fields shuffled": (
        "tool-order",
        lambda turn: chat(turn, tools=[dict(shuffled(list(tool.items()), turn)) for tool in TOOLS]),
    ),
    "other tools": ("tools", lambda turn: chat(turn, tools=shuffled(TOOLS, turn)[:4])),
    "a memory": ("system", lambda turn: chat(turn, f"Memory: {words(20, turn)}. {SYSTEM}")),
    "reasoning": ("reasoning", lambda turn: chat(turn, messages=latest_thought(turn + 1))),
    "a window": ("truncated", lambda turn: chat(turn, messages=history(turn + 5, first=turn))),
    "a window with a note": (
        "truncated",
        lambda turn: chat(turn, messages=[{"role": "user", "content": "[cut]"}, *history(turn + 5, first=turn)]),
    ),
    "a note rewritten": (
        "edited",
        lambda turn: chat(turn, messages=[{"role": "user", "content": words(30, turn)}, *history(turn + 1)]),
    ),
}
STEADY = {
    "a chat": chat,
    "cache_control that moves": anthropic,
    "a clock in the newest message": lambda turn: chat(
        turn, messages=[*history(turn), {"role": "user", "content": f"It is 09:{turn:02}."}]
    ),
    "new chats": lambda turn: chat(turn, messages=history(1, seed=turn)),
    "unrelated prompts": lambda turn: {"prompt": words(1000 + 100 * turn, turn)},
    "documents that partly recur": lambda turn: {
        "prompt": "\n".join(words(200, each) for each in (f"a{turn}", "common", f"b{turn}", f"c{turn}"))
    },
    "the same again": lambda turn: chat(3),
    "the last message edited": lambda turn: chat(
        3, messages=[*history(3), {"role": "user", "content": words(300, turn)}]
    ),
}


@pytest.mark.parametrize("tells", [True, False])
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(name, tells):
    (why, body), server = FAULTS[name], Server(tells=tells)
    assert [server.ask(body(turn)).miss for turn in range(5)] == [None] + [why] * 4
    assert MISS in server.findings()


@pytest.mark.parametrize("tells", [True, False])
@pytest.mark.parametrize("name", STEADY)
def test_a_steady_client_gets_no_finding(name, tells):
    server = Server(tells=tells)
    assert [server.ask(STEADY[name](turn)).miss for turn in range(6)] == [None] * 6
    assert not server.findings()


@pytest.mark.parametrize("tells", [True, False])
def test_the_cost_is_what_a_steady_client_saves(tells):
    stamping, steady = Server(tells=tells), Server()
    for turn in range(8):
        stamping.ask(chat(turn, f"09:{turn:02} {SYSTEM}"))
        steady.ask(chat(turn, f"09:00 {SYSTEM}"))
    finding = stamping.findings()[MISS]
    assert finding.status == "likely" and "time" in finding.fix
    assert finding.seconds == pytest.approx(stamping.now - steady.now, rel=0.05)


def test_one_change_in_a_long_day_is_harmless():
    server = Server()
    for turn in range(60):
        server.ask(chat(turn, f"Today is 2026-03-0{1 + (turn > 2)}. {SYSTEM}"))
    assert server.findings()[MISS].status == "harmless"


def with_a_side_job(server):
    for turn in range(4):
        server.ask(chat(turn))
        server.ask({"messages": [{"role": "user", "content": words(100, turn)}]}, key="titles")
    return server


@pytest.mark.parametrize("tells", [True, False])
def test_a_side_job_takes_the_slot(tells):
    server = with_a_side_job(Server(tells=tells))
    assert [each.miss for each in server.requests[::2]] == [None, "slot", "slot", "slot"]
    assert server.findings()[MISS].fix.startswith("-np 2 -c 65536")


@pytest.mark.parametrize(
    ("free_mib", "settings", "said"),
    [
        (24000, {"n_parallel": 2}, "shrinks from 32768 to 16384 tokens, as no more fits"),
        (48000, {"n_parallel": 2, "n_ctx": 65536}, "keeps its context of 32768"),
    ],
)
def test_another_slot_gets_its_own_context_only_if_the_card_holds_it(free_mib, settings, said):
    logged = facts_from_text(
        f"llama_model_load_from_file_impl: using device CUDA0 (NVIDIA GPU) - {free_mib} MiB free\n"
        "load_tensors:        CUDA0 model buffer size = 18500.00 MiB\n"
        "llama_kv_cache:      CUDA0 KV buffer size =  4096.00 MiB\n"
    )
    finding = with_a_side_job(Server(logged.over(LLAMA_SERVER))).findings()[MISS]
    assert finding.changes[0].settings == settings and said in finding.behaviour


@pytest.mark.parametrize("log", ["", "llama_context: n_batch = 2048\n", "llama_context: n_ctx = 65536\n"])
def test_a_third_slot_shrinks_no_context_whether_props_or_the_log_gave_it(log):
    from_props = replace(LLAMA_SERVER, n_parallel=2, n_ctx=32768)
    finding = with_a_side_job(Server(facts_from_text(log).over(from_props))).findings()[MISS]
    assert finding.changes[0].settings == {"n_parallel": 3, "n_ctx": 3 * 32768}


@pytest.mark.parametrize("tells", [True, False])
def test_a_server_that_keeps_both_conversations_is_not_accused(tells):
    server = Server(tells=tells)
    for turn in range(4):
        for seed in "ab":
            body = chat(turn, words(1500, seed), [], history(turn, seed))
            earlier = server.requests[-2].prompt_tokens if turn else 0
            assert server.ask(body, cached=earlier).miss is None


@pytest.mark.parametrize(
    ("fields", "thinks", "why"),
    [({"cache_prompt": False}, False, "off"), ({}, True, "reasoning"), ({}, False, "unkept")],
)
def test_the_same_text_read_again(fields, thinks, why):
    server = Server()
    first, second = (server.ask(chat(turn, **fields), cached=0, thinks=thinks) for turn in range(2))
    assert (second.miss, second.reread_s) == (why, pytest.approx(first.prompt_tokens * READ_S, rel=0.01))


def test_a_first_prompt_that_was_cached_before_the_relay_sets_no_pace():
    server = Server(OLLAMA, tells=False)
    server.held = "".join([SYSTEM])
    for turn in range(4):
        assert server.ask(chat(turn, tools=[])).miss is None


def test_the_cached_part_of_a_short_prompt_is_estimated_in_tokens():
    server = Server(OLLAMA, tells=False)
    _, again = (server.ask({"messages": [{"role": "user", "content": "Hello there"}]}) for _ in range(2))
    assert again.estimated and again.cached_tokens == again.prompt_tokens
