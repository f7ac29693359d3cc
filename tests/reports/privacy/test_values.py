"""A value stays only if it parses as what its name takes. A path or a URL keeps only its standard parts."""

import pytest

from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Recording, Run
from perfdoctor.reports.privacy.redaction import private
from perfdoctor.settings.table import OTHER_BY_FLAG, TABLE
from tests.reports.privacy.markers import CARD, DATE, HEX, MARK, ORDINARY, PHONE, PIN, found_in


def shown(command):
    return private(Recording(runs=[Run("a", "llama-server", command)]))[0].runs[0].command


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("PIN=1234 OMP_NUM_THREADS=2 llama-server -c 4096", "PIN=TEXT OMP_NUM_THREADS=2 llama-server -c 4096"),
        (f"$env:OWNER='{ORDINARY}'; llama-cli.exe -t 2", "$env:OWNER='TEXT'; llama-cli.exe -t 2"),
        (f"llama-server --chat-template '{ORDINARY}' -fa on", "llama-server --chat-template 'TEXT' -fa on"),
        ("""llama-server --chat-template-kwargs '{"a": 1}'""", "llama-server --chat-template-kwargs 'TEXT'"),
        (f"llama-cli -sys {ORDINARY} -n 5", "llama-cli -sys TEXT -n 5"),
        (f"docker run -e 'NOTE={MARK}' -p 80:80 image -t 2", "docker run -e NOTE=TEXT -p 80:80 TEXT2 -t 2"),
        (f"Llama(n_ctx=512, owner={ORDINARY!r}, n_threads=2)", "Llama(n_ctx=512, owner='TEXT', n_threads=2)"),
        (f'# "metadata": {{"a": "{ORDINARY}"}}, "top_k": 0', '# "metadata": "TEXT", "top_k": 0'),
        (r"llama-cli -m 'C:\Users\Zoë van Dam\m.gguf'", r"llama-cli -m 'C:\Users\USER\m.gguf'"),
        (r"llama-cli -m \\zqnas\models\m.gguf", r"llama-cli -m \\HOST\models\m.gguf"),
        ("llama-cli -m /home/zqann/zqann-7b.gguf", "llama-cli -m /home/USER/USER-7b.gguf"),
        ("/data/max/llama.cpp/build/bin/llama-cli", "/data/FOLDER/llama.cpp/build/bin/llama-cli"),
        ("llama-cli --rpc zqa:50052,10.0.0.2:50052", "llama-cli --rpc HOST:50052,ADDRESS:50052"),
        (f"https://ann@zq.example:8443/{HEX}/v1?a={PIN}#{DATE}", "https://HOST:8443/TEXT3/v1"),
        (r"taskset -c 0-3 llama-cli -ot 'blk\.(1|2)\.ffn_.*=CPU' -ts 3,1 -ctk q8_0 --poll 0", None),
        ("numactl --cpunodebind=0 -m 0 nice -n 5 python3.11 -m llama_cpp.server --tensor_split 0.5 0.5", None),
        ("docker run --gpus all --rm -p 8080:8080 -v /models:/models:ro ghcr.io/ggml-org/llama.cpp:server -t 2", None),
        ("Llama(tensor_split=[0.5, 0.5], flash_attn=True, type_k=8)", None),
        ("Llama(draft_model=LlamaPromptLookupDecoding(num_pred_tokens=2))", None),
        ("llama-bench -p 512 -r 5 -t 2,4 -ctk f16,q8_0", None),
        ("OLLAMA_KEEP_ALIVE=24h ollama run qwen3:32b", None),
        ("http://[::1]:8080/v1", None),
    ],
)
def test_commands(command, expected):
    assert shown(command) == (expected or command)


@pytest.mark.parametrize("planted", [MARK, CARD, PHONE, PIN, DATE, HEX])
@pytest.mark.parametrize(
    "command",
    [
        "llama-server --alias {0} --api-prefix /{0} --slot-save-path /tmp/{0}/ --new={0} --{0} {0} {0}",
        "llama-cli -p {0} -r '{0}' -f {0}.txt --lora /data/{0}/{0}.gguf -C {0}{0}{0}",
        "llama-server -ctk {0} -ot {0}=CPU -dev {0} -ts x{0} -fa {0} --host {0} -mu https://a.example/{0}/x?{0}",
        "ACCOUNT={0} GGML_OWNER={0} OMP_PLACES={0} CUDA_VISIBLE_DEVICES={0} X{0}=1 /opt/{0}/llama-server-{0}",
        "docker run --name {0} -e A={0} -e N={0} -v /srv/{0}:/m --label a={0} registry.example/{0}:{0} -a {0}",
        "python {0}.py {0} --user {0}",
        "Llama(owner={0}, kv_overrides={{'a': '{0}'}}, chat_format='{0}', lora_path='{0}')",
        "http://{0}:{0}@localhost:1/{0}/v1?{0}={0}#{0} --model {0}",
    ],
)
def test_words_numbers_dates_and_hex_go_alike(command, planted):
    assert not found_in(shown(command.format(planted)))


@pytest.mark.parametrize("row", [*TABLE.values(), *dict.fromkeys(OTHER_BY_FLAG.values())], ids=lambda row: row.name)
def test_a_setting_of_the_table_stays_only_as_its_type(row):
    for flag in row.spellings:
        assert not found_in(shown(f"llama-server {flag} {CARD} {flag} {DATE} {flag} {HEX}"))
        if row.kind in ("int", "float"):
            assert shown(f"llama-server {flag} 12") == f"llama-server {flag} 12"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (PIN, "TEXT"),
        (f"{DATE} trial", "TEXT trial"),
        (f"{HEX}.log#2", "TEXT.log#2"),
        (f"llama-server -t 2 -x {PIN} ({MARK}) #2", "llama-server -t 2 -x TEXT (TEXT2) #2"),
        ("llama-server threads=2 flash-attn=on depth=4000 fixed", None),
        ("llama-server context=4096 batch=8", None),
        ("endpoint :8080", None),
        ("client-12", None),
    ],
)
def test_names_of_runs(name, expected):
    assert private(Recording(runs=[Run(name, "llama-server")]))[0].runs[0].name == (expected or name)


def test_a_servers_alias_is_no_models_name():
    facts = [Facts(model_name=HEX), Facts(model_name="/home/zqann/m.gguf"), Facts(model_name="m:8b", host_app="ollama")]
    runs = private(Recording(runs=[Run(name, "endpoint", facts=each) for name, each in zip("abc", facts, strict=True)]))
    assert [run.facts.model_name for run in runs[0].runs] == ["TEXT", "/home/USER/m.gguf", "m:8b"]


@pytest.mark.parametrize(
    ("name", "stays"), [("OMP_NUM_THREADS=4471", True), ("PATIENT_ID=4471", False), ("LLAMA_API_KEY=4471", False)]
)
def test_a_name_keeps_only_a_variable_that_bears_on_speed(name, stays):
    assert ("4471" in private(Recording(runs=[Run(name, "log")]))[0].runs[0].name) == stays
