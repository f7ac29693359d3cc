"""Writes a model of random Q8_0 weights at the speed of the disk: python -m benchmarks.gpu.models SHAPE FILE"""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

from perfdoctor.demo.model import add_tokenizer
from perfdoctor.demo.vocabulary import BYTES, SPECIAL

_VOCABULARY = 128_000
_BLOCK = np.dtype([("scale", "<f2"), ("weights", "i1", 32)])
_BYTE_SPREAD = 73.6  # the standard deviation of whole numbers from -127 to 127


@dataclass
class Shape:
    layers: int
    width: int
    head: int
    kv_heads: int
    feed_forward: int
    experts: int = 0


SHAPES = {
    "dense": Shape(28, 3072, 128, 8, 8192),  # that of Llama 3.2 3B
    "experts": Shape(16, 2048, 128, 4, 1024, experts=32),
    "tiny-dense": Shape(4, 128, 64, 1, 512),
    "tiny-experts": Shape(4, 128, 64, 1, 256, experts=16),
}


def write(shape: Shape, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("perfdoctor trial")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_context_length(8192)
    writer.add_embedding_length(shape.width)
    writer.add_block_count(shape.layers)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_head_count(shape.width // shape.head)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_rope_dimension_count(shape.head)
    writer.add_layer_norm_rms_eps(1e-5)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(4)
    add_tokenizer(writer, gguf.TokenType, _VOCABULARY)
    for name, size, _ in _tensors(shape):
        kind = gguf.GGMLQuantizationType.F32 if _is_plain(name) else gguf.GGMLQuantizationType.Q8_0
        weights, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        length = math.prod(size) // weights * block_bytes
        writer.add_tensor_info(f"{name}.weight", size, np.dtype(np.float32), length, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(0)
    for tensor in _tensors(shape):
        writer.write_tensor_data(_values(random, *tensor))
    writer.close()


def _tensors(shape: Shape) -> Iterator[tuple[str, tuple[int, ...], float]]:
    """Each one's name, its size, and the spread of its output."""
    width, kv, inner, residual = shape.width, shape.kv_heads * shape.head, shape.feed_forward, shape.layers**-0.5
    many, suffix = ((shape.experts,), "_exps") if shape.experts else ((), "")
    yield "token_embd", (_VOCABULARY, width), width**0.5
    for layer in range(shape.layers):
        yield f"blk.{layer}.attn_norm", (width,), 1
        yield f"blk.{layer}.attn_q", (width, width), 1
        yield f"blk.{layer}.attn_k", (kv, width), 1
        yield f"blk.{layer}.attn_v", (kv, width), 1
        yield f"blk.{layer}.attn_output", (width, width), residual
        yield f"blk.{layer}.ffn_norm", (width,), 1
        if shape.experts:
            yield f"blk.{layer}.ffn_gate_inp", (shape.experts, width), 1
        yield f"blk.{layer}.ffn_gate{suffix}", (*many, inner, width), 1
        yield f"blk.{layer}.ffn_up{suffix}", (*many, inner, width), 1
        yield f"blk.{layer}.ffn_down{suffix}", (*many, width, inner), residual
    yield "output_norm", (width,), 1
    yield "output", (_VOCABULARY, width), 3


def _is_plain(name: str) -> bool:
    return name.endswith(("norm", "gate_inp"))


def _values(random: np.random.Generator, name: str, size: tuple[int, ...], spread: float) -> np.ndarray:
    spread /= size[-1] ** 0.5
    if _is_plain(name):
        return (np.ones(size) if len(size) == 1 else random.normal(0, spread, size)).astype(np.float32)
    # Drawn as the bytes of the format: quantising several GB of floats would take minutes.
    raw = random.integers(0, 2**64, math.prod(size) // 32 * _BLOCK.itemsize // 8, np.uint64).view(np.int8)
    blocks = np.maximum(raw, -127, out=raw).view(_BLOCK).reshape(size[0], -1)
    blocks["scale"] = spread / _BYTE_SPREAD
    if name == "output":
        # As in the demo's model, so that every token is a piece of text and no answer ends early.
        blocks["scale"][: len(SPECIAL) + len(BYTES) + 1] = 0
    return raw


if __name__ == "__main__":
    write(SHAPES[sys.argv[1]], Path(sys.argv[2]))
