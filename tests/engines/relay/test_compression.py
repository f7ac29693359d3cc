import gzip
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdoctor.engines.relay.compression import Decompressor, zstd

PACKERS = {
    "gzip": ("gzip", gzip.compress),
    "deflate": ("deflate", zlib.compress),
    "bare deflate": ("deflate", lambda text: zlib.compress(text)[2:-4]),
    "zstd": ("zstd", zstd.compress),
}
each_packer = pytest.mark.parametrize(("encoding", "pack"), PACKERS.values(), ids=PACKERS)


@each_packer
@given(texts=st.lists(st.binary(), max_size=3), step=st.integers(1, 50))
def test_frames_read_alike_however_they_are_cut(encoding, pack, texts, step):
    packed, whole = b"".join(map(pack, texts)), b"".join(texts)
    decompressor = Decompressor(encoding, len(whole))
    assert b"".join(decompressor.add(packed[at : at + step]) for at in range(0, len(packed), step)) == whole


@each_packer
def test_a_body_past_the_limit_is_never_unpacked(encoding, pack):
    packed = pack(bytes(8 << 20))
    tracemalloc.start()
    try:
        assert Decompressor(encoding, 1000).add(packed) is None
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@each_packer
def test_a_damaged_body_stays_unread(encoding, pack):
    decompressor = Decompressor(encoding, 1000)
    assert decompressor.add(b"\xff" * 20) is None and decompressor.add(pack(b"{}")) is None
