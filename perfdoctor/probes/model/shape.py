"""What a GGUF header says of the model: its dimensions, and the bytes that one token reads."""

import re
from collections import Counter
from typing import Any

from perfdoctor.probes.model.ggml_types import FILE_TYPES, type_name
from perfdoctor.probes.model.gguf_header import Skipped, Tensor
from perfdoctor.record.model import Model

_EMBEDDING = "token_embd.weight"
# A token reads one row of each of these.
_LOOKUP_TABLES = (_EMBEDDING, "per_layer_token_embd.weight", "position_embd.weight")
# Routed experts, merged (ffn_up_exps) or one tensor each (ffn_up.3). Shared experts (ffn_up_shexp) are always read.
_EXPERT = re.compile(r"\.ffn_\w+(_exps|_chexps|\.\d+)\.")
_F16_BYTES = 2
_GUESSED = 1024


def whole_number(value: Any) -> int | None:
    return value if type(value) is int and value >= 0 else None


def model_from(path: str, values: dict[str, Any], tensors: list[Tensor]) -> Model:
    architecture = _string(values.get("general.architecture"))
    prefix = f"{architecture}."
    own = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
    tokens = values.get("tokenizer.ggml.tokens")
    model = Model(
        path=path,
        name=_string(values.get("general.name")),
        architecture=architecture,
        quantisation=_quantisation(values, tensors),
        synthetic="perfdoctor.synthetic" in values,
        n_layer=whole_number(own.get("block_count")),
        n_embd=whole_number(own.get("embedding_length")),
        n_vocab=tokens.length if isinstance(tokens, Skipped) else whole_number(own.get("vocab_size")),
        n_ctx_train=whole_number(own.get("context_length")),
        n_expert=whole_number(own.get("expert_count")) or None,
        n_expert_used=whole_number(own.get("expert_used_count")) or None,
        embedding_bytes=next((tensor.size for tensor in tensors if tensor.name == _EMBEDDING), None),
        expert_bytes=sum(tensor.size for tensor in tensors if _EXPERT.search(tensor.name)) or None,
        sliding_window=whole_number(own.get("attention.sliding_window")) or None,
    )
    model.bytes_per_token = _bytes_per_token(model, tensors)
    model.kv_bytes_per_token = _kv_bytes_per_token(model, own, tensors)
    return model


def _string(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _quantisation(values: dict[str, Any], tensors: list[Tensor]) -> str | None:
    declared = whole_number(values.get("general.file_type"))
    if declared is not None and declared & ~_GUESSED in FILE_TYPES:
        return FILE_TYPES[declared & ~_GUESSED]
    sizes: Counter[int] = Counter()
    for tensor in tensors:
        sizes[tensor.kind] += tensor.size
    return type_name(sizes.most_common(1)[0][0]) if sizes else None


def _bytes_per_token(model: Model, tensors: list[Tensor]) -> int | None:
    read = sum(tensor.size for tensor in tensors if tensor.name not in _LOOKUP_TABLES)
    # Without an output matrix of its own, the model multiplies by the whole embedding table.
    if all(tensor.name != "output.weight" for tensor in tensors):
        read += model.embedding_bytes or 0
    if model.expert_bytes and model.n_expert and model.n_expert_used:
        read -= model.expert_bytes * max(model.n_expert - model.n_expert_used, 0) // model.n_expert
    return read or None


def _kv_bytes_per_token(model: Model, own: dict[str, Any], tensors: list[Tensor]) -> int | None:
    heads = own.get("attention.head_count")
    kv_heads = own.get("attention.head_count_kv", heads)
    if isinstance(kv_heads, tuple):
        total_heads = sum(whole_number(count) or 0 for count in kv_heads)
    elif (in_each := whole_number(kv_heads)) is not None and model.n_layer:
        total_heads = in_each * max(model.n_layer - _recurrent_layers(tensors), 0)
    else:
        return None
    most_heads = whole_number(max(heads, default=0) if isinstance(heads, tuple) else heads)
    usual = model.n_embd // most_heads if model.n_embd and most_heads else 0
    key = whole_number(own.get("attention.key_length")) or usual
    # Latent attention keeps one vector, which serves as both key and value.
    value = 0 if "attention.key_length_mla" in own else whole_number(own.get("attention.value_length")) or usual
    return total_heads * (key + value) * _F16_BYTES if key or not total_heads else None


def _recurrent_layers(tensors: list[Tensor]) -> int:
    """In a hybrid model, the layers with a fixed state and no attention."""

    def layers(kinds: str) -> set[str]:
        pattern = re.compile(rf"blk\.(\d+)\.(?:{kinds})")
        return {match[1] for tensor in tensors if (match := pattern.match(tensor.name))}

    return len(layers("ssm_|time_mix_|shortconv") - layers(r"attn_k\."))
