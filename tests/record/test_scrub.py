import json
import shlex
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdoctor.record.scrub import data_without_secrets, without_secrets

PLACES = [
    "llama-server --api-key {} -t 4",
    "llama-server --api_key={} -t 4",
    "llama-server --api-key \\\n  '{}' -t 4",
    "llama-server --api-key first,{} -t 4",
    "llama-cli -hft {} -t 4",
    "HF_TOKEN={} llama-cli -t 4",
    'docker run -e "LLAMA_API_KEY={}" image -t 4',
    "$env:OPENAI_API_KEY = '{}'; llama-cli -t 4",
    "http://me:{}@example.org/v1 -t 4",
    "http://example.org/v1?a=1&access_token={}&b=2 -t 4",
    "http://example.org/v1?session={} -t 4",
    "http://example.org/v1#{} -t 4",
    "llama-server --api-prefix /{} -t 4",
    "LLAMA_ARG_CONNECT_CODE={} llama-server -t 4",
    "curl -H 'Authorization: Bearer {}' -t 4",
    'curl -H "x-api-key: {}" -t 4',
    "curl -s -u me:{} -t 4",
    "Llama(api_key='{}', rest='-t 4')",
    "['llama-server', '--api-key', '{}', '-t 4']",
    '{{"apiKey": "{}", "rest": "-t 4"}}',
    'msg="{{\\"password\\":\\"{}\\"}}" -t 4',
    "api_keys: [first, {}]\nrest: -t 4",
    "api_keys:\n  - first\n  - {}\nrest: -t 4",
    "token: {}\nrest: -t 4",
]


@given(st.sampled_from(PLACES), st.text(string.ascii_letters + string.digits + "-_.+=", max_size=40))
def test_a_secret_goes_and_the_rest_stays(place, tail):
    clean = without_secrets(place.format(f"zq{tail}qz"))
    assert "zq" not in clean and "qz" not in clean and "-t 4" in clean
    assert without_secrets(clean) == clean


@pytest.mark.parametrize("place", PLACES)
def test_every_place_with_a_short_secret(place):
    assert "zq" not in without_secrets(place.format("zq"))


@given(st.text(string.ascii_letters + " '\"$;&|()\\", max_size=20))
def test_a_secret_goes_however_it_had_to_be_quoted(middle):
    secret = f"zq{middle}qz"
    line = shlex.join(["llama-server", "--api-key", secret, "-t", "4"])
    for text in (line, shlex.join(["perfdoctor", "--run", line]), json.dumps({"api_key": secret})):
        assert "zq" not in without_secrets(text) and "qz" not in without_secrets(text)
    assert shlex.split(without_secrets(line)) == ["llama-server", "--api-key", "REDACTED", "-t", "4"]


@pytest.mark.parametrize(
    "text",
    [
        "print_info: EOS token = 2 '</s>'",
        "Using chat eos_token: <|im_end|>",
        "eval time = 9 ms / 3 tokens (3.00 ms per token, 333 tokens per second)",
        "slot process_toke: next token: 42",
        "load: control token:      1 '<s>' is not marked as EOG",
        "llama.attention.key_length u32 = 128, token_embd.weight",
        '--api-key-file keys.txt --api-key $KEY {"max_tokens": 5, "api_key": null}',
        "perfdoctor gate --tolerance first-token=20% --tolerance first-token=off",
        "TOKENIZERS_PARALLELISM=false --hf-repo a/b hf_model_repo_id_of_the_model",
    ],
)
def test_look_alikes_stay(text):
    assert without_secrets(text) == text


def test_a_token_is_known_by_its_shape():
    assert without_secrets(f"got hf_{'aB3' * 10} and sk-{'x' * 30}.") == "got REDACTED and REDACTED."


def test_a_secret_seen_once_goes_everywhere_unless_it_is_a_plain_word():
    data = {"log": "refused zq12345; ollama", "env": {"API_KEY": "zq12345"}, "argv": ["--api-key", "ollama", "-t"]}
    assert data_without_secrets(data) == {
        "log": "refused REDACTED; ollama",
        "env": {"API_KEY": "REDACTED"},
        "argv": ["--api-key", "REDACTED", "-t"],
    }


def test_a_list_of_known_flags_holds_no_secret():
    data = {"flags": ["-hft", "--hf-token", "-v", "--api-key", "--api-key-file"], "log": "see --api-key-file"}
    assert data_without_secrets(data) == data
    assert data_without_secrets(["--api-key", "-x9Yz"]) == ["--api-key", "REDACTED"]
