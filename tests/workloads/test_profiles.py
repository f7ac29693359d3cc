import json
import re
import shlex
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.record.errors import UserError
from perfdoctor.record.profile import Profile
from perfdoctor.workloads.curl import profile_from_curl
from perfdoctor.workloads.profiles import (
    dump_profile,
    load_profile,
    parse_profile,
    profile_from_request,
    shipped_profiles,
)

TEXT = 'It\'s "50%" & é\n^'
BODY = json.dumps({"messages": [{"content": TEXT}], "top_k": 0, "api_key": "hush", "stream": True}, ensure_ascii=False)
texts = st.text(st.characters(codec="utf-8"), max_size=10)
documents = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.floats(-9, 9) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def test_the_shipped_profiles():
    single = {"quick", "chat", "long-prompt", "long-answer", "json-mode", "ci"}
    assert set(shipped_profiles()) == {*single, "agent", "embeddings", "rerank"}
    for name in shipped_profiles():
        profile = load_profile(name)
        template = 64
        assert profile.name == name
        assert profile.prompt_tokens + profile.gen_tokens + template <= (2048 if "long" in name else 512)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("gen_token = 5", "Did you mean gen_tokens"),
        ("max_tokens = 5", "Did you mean gen_tokens"),
        ("top_k = 0", r"belongs under \[request\]"),
        ("[request]\ntopk = 0", "Did you mean top_k"),
        ("[request]\ndepth = 9", "above it"),
        ("[request]\ntop_k = '0'", "must be a number"),
        ("depth = true", "whole number"),
        ("gen_tokens = 0", "from 2"),
        ("chat = yes", "line 1"),
        ("", "empty"),
        ("depth =\xa01", "non-breaking"),
        ('// mine\n{"top_k": 0}', "comments"),
        ('{"temperature": "n/a"}', "must be a number"),
        pytest.param("a = " + "[" * 5000, "nested", id="brackets"),
        pytest.param("a." * 5000 + "a = 1", "nested", id="dots"),
    ],
)
def test_a_bad_profile_says_why(text, said):
    with pytest.raises(UserError, match=said):
        parse_profile(text, "p")


@pytest.mark.parametrize("text", ["[request]\ntop_k = 0", '{"top_k": "0"}', "curl URL -d '{\"top_k\": 0}'"])
def test_a_profile_pasted_with_its_fence(text):
    assert repr(parse_profile(f"```text\n{text}\n```\n", "p").request) == "{'top_k': 0}"


def test_a_missing_profile_says_why(tmp_path):
    with pytest.raises(UserError, match="Did you mean quick"):
        load_profile("quik")
    with pytest.raises(UserError, match="Cannot read"):
        load_profile(str(tmp_path / "none.toml"))


def cmd_quoted(word):
    escaped = word.replace("\\", "\\\\").replace('"', '\\"')
    return '^"' + re.sub(r"([^\w\s:,./-])", r"^\1", escaped) + '^"'


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        f"body = {json.dumps(BODY)}",
        f"curl http://x/ \\\n -H 'Authorization: Bearer hush' \\\n --data-raw {shlex.quote(BODY)}",
        "curl 'http://x/?key=hush' --data-raw $'" + BODY.replace("\\", "\\\\").replace("'", "\\'") + "'",
        f"curl {cmd_quoted('http://x/')} ^\r\n  -b {cmd_quoted('k=hush')} ^\r\n  --data-raw {cmd_quoted(BODY)}",
    ],
    ids=["json", "toml", "bash", "bash-escapes", "cmd"],
)
def test_a_captured_request_keeps_its_work_and_no_secret(text):
    profile = parse_profile(text, "p")
    assert (profile.prompt, profile.chat, profile.stream, profile.request) == (TEXT, True, True, {"top_k": 0})
    assert "hush" not in dump_profile(profile)


def test_curl_without_a_body():
    with pytest.raises(UserError, match="no body"):
        profile_from_curl("curl http://x/")


def test_a_slot_becomes_a_profile():
    params = {"temperature": 0.800000011920929, "n_predict": -1, "grammar": "", "seed": 7, "chat_format": "x"}
    profile = profile_from_request({"id": 0, "params": params}, "slot")
    assert (profile.request, profile.gen_tokens) == ({"temperature": 0.8}, 128)


@settings(max_examples=100, deadline=None)
@given(texts, st.dictionaries(texts, documents, max_size=3))
def test_a_dumped_profile_loads_back(prompt, schema):
    profile = Profile("p", prompt=prompt, depth=5, request={"top_p": 0.5, "json_schema": schema})
    assert parse_profile(dump_profile(profile), "other") == profile


@settings(max_examples=150, deadline=None)
@given(st.dictionaries(st.sampled_from(["messages", "prompt", "top_k", "params", "max_tokens", "grammar"]), documents))
def test_any_body_is_a_profile_or_a_user_error(body):
    with suppress(UserError):
        assert parse_profile(json.dumps(body), "p").gen_tokens >= 2
