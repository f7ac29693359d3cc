"""Reading a model's header, beside gguf.GGUFReader on the same file."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

from gguf import GGUFReader

from perfdoctor.probes.model.gguf import read_model
from tests.probes.models import mixture

TARGET = 20


def seconds(read, path):
    started = time.perf_counter()
    read(path)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="default: a sparse file with a vocabulary of --words")
    parser.add_argument("--words", type=int, default=151_936)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = arguments.model or mixture(Path(folder), shards=1, layers=8, experts=8, words=arguments.words)[0]
        words = read_model(path).n_vocab
        pairs = [(seconds(read_model, path), seconds(GGUFReader, path)) for _ in range(arguments.repeats)]
    ratio = median(theirs / ours for ours, theirs in pairs)
    ours, theirs = map(median, zip(*pairs, strict=True))
    print(f"a vocabulary of {words:,}: read_model {1000 * ours:.0f} ms, GGUFReader {1000 * theirs:.0f} ms")
    print(f"{ratio:.0f} times as fast; at least {TARGET}: {'met' if ratio >= TARGET else 'MISSED'}")


if __name__ == "__main__":
    main()
