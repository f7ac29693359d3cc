import struct
from dataclasses import replace

import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFEndian, GGUFReader
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.probes.model.ggml_types import tensor_bytes
from perfdoctor.probes.model.gguf import read_model
from perfdoctor.probes.model.gguf_header import HeaderError, parse_header
from perfdoctor.probes.model.shape import model_from
from perfdoctor.record.errors import UserError
from tests.probes.models import F32, Q4_K, Q8_0, mixture, size_of, vocabulary, write_gguf

TABLE, MATRIX = ((40, 256), Q8_0), ((256, 256), Q4_K)
DENSE = {"token_embd.weight": TABLE, "blk.0.attn_k.weight": MATRIX, "blk.1.attn_k.weight": MATRIX}
VALUES = {
    "general.name": "Modèle",
    "llama.block_count": 2,
    "llama.embedding_length": 256,
    "llama.context_length": 4096,
    "llama.attention.head_count": 4,
    "llama.attention.head_count_kv": 2,
    **vocabulary(40),
}


def dense(folder, tensors=None, values=None, **options):
    return write_gguf(folder / "my modèl.gguf", DENSE | (tensors or {}), VALUES | (values or {}), **options)


def small_mixture(folder, **options):
    return mixture(folder, **{"shards": 3, "layers": 2, "width": 256, "expert_width": 8, "words": 16, **options})


def header(*entries, tensors=0, keys=None):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, len(entries) if keys is None else keys) + b"".join(entries)


def entry(kind, payload):
    return struct.pack("<Q1sI", 1, b"k", kind) + payload


def test_a_dense_model(tmp_path):
    path = dense(tmp_path, {"output.weight": TABLE})
    model = read_model(path)
    assert (model.name, model.architecture, model.quantisation, model.synthetic) == ("Modèle", "llama", "Q4_K", False)
    assert (model.n_layer, model.n_embd, model.n_vocab, model.n_ctx_train, model.n_expert) == (2, 256, 40, 4096, None)
    assert (model.shards, model.size_bytes) == ([str(path)], path.stat().st_size)
    assert model.bytes_per_token == size_of(*TABLE) + 2 * size_of(*MATRIX)
    assert model.kv_bytes_per_token == 2 * 2 * (64 + 64) * 2


def test_tied_embeddings_are_read_whole_for_every_token(tmp_path):
    assert read_model(dense(tmp_path)).bytes_per_token == size_of(*TABLE) + 2 * size_of(*MATRIX)


def test_only_the_active_experts_are_read_and_a_shared_one_always(tmp_path):
    experts = ((8, 256, 256), Q4_K)
    tensors = {"blk.0.ffn_up_exps.weight": experts, "blk.0.ffn_up_shexp.weight": MATRIX}
    model = read_model(dense(tmp_path, tensors, {"llama.expert_count": 8, "llama.expert_used_count": 2}))
    assert model.expert_bytes == size_of(*experts)
    assert model.bytes_per_token == size_of(*TABLE) + (2 + 1 + 2) * size_of(*MATRIX)


@pytest.mark.parametrize(
    ("tensors", "values", "values_a_token"),
    [
        ({}, {"head_count_kv": [0, 3]}, 3 * 128),
        ({}, {"key_length": 192, "value_length": 128}, 4 * 320),
        ({}, {"head_count_kv": 1, "key_length": 576, "value_length": 512, "key_length_mla": 192}, 2 * 576),
        ({"blk.2.ssm_a": ((8,), F32), "blk.1.ssm_a": ((8,), F32)}, {}, 2 * 128),
    ],
    ids=["heads by layer", "own head size", "latent attention", "hybrid"],
)
def test_the_kv_cache(tmp_path, tensors, values, values_a_token):
    model = read_model(dense(tmp_path, tensors, {f"llama.attention.{key}": it for key, it in values.items()}))
    assert model.kv_bytes_per_token == 2 * values_a_token


def test_our_own_model_agrees_with_the_reference_reader(tiny_model):
    ours = parse_header(tiny_model.read_bytes()).tensors
    assert [(it.name, it.size) for it in ours] == [(it.name, it.n_bytes) for it in GGUFReader(tiny_model).tensors]
    assert read_model(tiny_model).synthetic


def test_every_known_type_has_the_reference_size():
    known = {kind: size for kind in GGML_QUANT_SIZES if (size := tensor_bytes(kind, 1024))}
    assert known == {kind: size_of((1024,), kind) for kind in known} and GGMLQuantizationType.MXFP4 in known


def test_a_type_from_the_future_is_sized_by_its_neighbours(tmp_path):
    data = dense(tmp_path).read_bytes()
    changed = data.replace(struct.pack("<QQI", 256, 256, Q4_K), struct.pack("<QQI", 256, 256, 200))
    assert [(it.kind, it.size) for it in parse_header(changed).tensors[1:]] == [(200, size_of(*MATRIX))] * 2


def test_a_big_endian_file_reads_the_same(tmp_path):
    little, big = read_model(dense(tmp_path)), read_model(dense(tmp_path, endianess=GGUFEndian.BIG))
    assert replace(big, fingerprint=little.fingerprint, cached_share=little.cached_share) == little
    assert big.fingerprint != little.fingerprint


def test_any_shard_stands_for_the_whole(tmp_path):
    shards = small_mixture(tmp_path)
    model = read_model(shards[2])
    assert (model.path, model.shards, model.name) == (str(shards[0]), list(map(str, shards)), "Large Mixture")
    assert model.fingerprint == read_model(shards[0]).fingerprint
    assert model.expert_bytes == 2 * 3 * size_of((152, 8, 256), Q4_K)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda shards: shards[1].unlink(), r"mixture-00002-of-00003\.gguf is missing"),
        (lambda shards: shards[2].write_bytes(shards[2].read_bytes()[:-999]), r"00003-of-00003\.gguf is truncated"),
        (lambda shards: shards[2].write_bytes(shards[1].read_bytes()), "not of one set"),
    ],
)
def test_a_damaged_set_of_shards(tmp_path, damage, said):
    shards = small_mixture(tmp_path)
    damage(shards)
    with pytest.raises(UserError, match=said):
        read_model(shards[0])


def test_a_renamed_shard(tmp_path):
    with pytest.raises(UserError, match="one of 3 shards"):
        read_model(small_mixture(tmp_path)[0].rename(tmp_path / "model.gguf"))


REFUSED = {
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "web page": b"\n<!DOCTYPE html><html>",
    "GGML format": b"tjgg\3\0\0\0",
    "safetensors": struct.pack("<Q", 10) + b'{"a":{}}',
    "is empty": b"",
    "not a GGUF file": b"hello",
    "truncated": b"GGUF",
    "version 1": b"GGUF\1\0\0\0" + bytes(16),
    "tensors, and the limit": header(tensors=2**40),
    "keys, and the limit": header(keys=2**40),
    "items, and the limit": header(entry(9, struct.pack("<IQ", 8, 2**40))),
    "header, and the limit": header(entry(8, struct.pack("<Q", 2**63))),
    "nested arrays, and the limit": header(entry(9, struct.pack("<IQ", 9, 1) * 2000)),
    "unknown type 77": header(entry(77, bytes(8))),
}


@pytest.mark.parametrize("said", REFUSED)
def test_what_is_not_a_model_is_named(tmp_path, said):
    (tmp_path / "m.gguf").write_bytes(REFUSED[said])
    with pytest.raises(UserError, match=said):
        read_model(tmp_path / "m.gguf")


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        read_model(tmp_path / "none.gguf")
    with pytest.raises(UserError, match=r"is a folder.*such as .*my modèl\.gguf"):
        read_model(dense(tmp_path).parent)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    values = VALUES | vocabulary(3) | {"llama.attention.head_count": [4, 4], "llama.expert_count": 4}
    tensors = {"token_embd.weight": ((8,), F32), "blk.0.ffn_up_exps.weight": ((8,), F32)}
    return write_gguf(tmp_path_factory.mktemp("whole") / "m.gguf", tensors, values).read_bytes()


def test_every_cut_is_noticed(whole):
    for length in range(4, len(whole)):
        with pytest.raises(HeaderError, match="ends"):
            parse_header(whole[:length])


DAMAGE = st.binary(min_size=1, max_size=8) | st.sampled_from([bytes(8), b"\xff" * 8, *map(bytes, zip(range(13)))])


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(4, 800), DAMAGE), min_size=1, max_size=4))
def test_damage_gives_a_model_or_a_reason(whole, damage):
    data = bytearray(whole)
    for at, replacement in damage:
        data[at : at + len(replacement)] = replacement
    try:
        parsed = parse_header(bytes(data))
    except HeaderError as error:
        assert str(error)
    else:
        assert (model_from("m", parsed.values, parsed.tensors).bytes_per_token or 0) >= 0


KEYS = "block_count embedding_length expert_count expert_used_count attention.head_count attention.head_count_kv"
ANY_VALUE = st.integers(-2, 2**64) | st.floats() | st.booleans() | st.text(max_size=2) | st.tuples(st.floats())


@given(st.dictionaries(st.sampled_from(KEYS.split()), ANY_VALUE))
def test_a_value_of_the_wrong_type_is_unknown(whole, values):
    values = {"general.architecture": "x"} | {f"x.{key}": value for key, value in values.items()}
    model = model_from("m", values, parse_header(whole).tensors)
    for number in (model.n_layer, model.n_embd, model.n_expert, model.bytes_per_token, model.kv_bytes_per_token):
        assert number is None or (type(number) is int and number >= 0)
