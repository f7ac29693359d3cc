"""The nominal memory of common GPUs, for a log that names a card and says no more of it."""

import re
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class Card:
    gbs: float
    mib: float | None  # None where the name covers several sizes, or the GPU shares the RAM


# Name, GB/s, GiB. Where one name covers several bandwidths, this is the lowest.
_CARDS = """
    RTX 5090 1792 32; RTX 5080 960 16; RTX 5070 Ti 896 16; RTX 5070 672 12; RTX 5060 Ti 448 0; RTX 5060 448 8
    RTX 4090 1008 24; RTX 4080 717 16; RTX 4070 Ti SUPER 672 16; RTX 4070 504 12; RTX 4060 Ti 288 0; RTX 4060 272 8
    RTX 3090 Ti 1008 24; RTX 3090 936 24; RTX 3080 Ti 912 12; RTX 3080 760 0; RTX 3070 Ti 608 8; RTX 3070 448 8
    RTX 3060 Ti 448 8; RTX 3060 360 0; RTX 3050 168 0; RTX 2080 Ti 616 0; RTX 2080 448 8; RTX 2070 448 8
    RTX 2060 336 0; GTX 1660 192 6; GTX 1650 128 4; GTX 1080 Ti 484 11; GTX 1080 320 8; GTX 1070 256 8; GTX 1060 192 0
    RTX PRO 6000 1597 96; RTX 6000 Ada 960 48; RTX A6000 768 48; RTX A5000 768 24; RTX A4000 448 16
    H200 4800 141; H100 2000 0; A100 1555 0; A40 696 48; A10 600 24; A10G 600 24; L40S 864 48; L40 864 48; L4 300 24
    V100 900 0; T4 320 16; P100 549 0; P40 346 24; GB10 273 0
    RX 9070 640 16; RX 9060 XT 320 0; R9700 640 32; RX 7900 XTX 960 24; RX 7900 XT 800 20; RX 7900 GRE 576 16
    RX 7800 XT 624 16; RX 7700 XT 432 12; RX 7600 288 0; RX 6950 XT 576 16; RX 6900 XT 512 16; RX 6800 512 16
    RX 6700 XT 384 12; RX 6600 224 8; RX 580 256 0; W7900 864 48; MI50 1024 0; MI60 1024 32; MI100 1229 32
    8060S 256 0; 890M 90 0; 780M 83 0; 680M 77 0; A770 512 0; A750 512 8; B580 456 12
    M1 Ultra 800 0; M1 Max 400 0; M1 Pro 200 0; Apple M1 68 0; M2 Ultra 800 0; M2 Max 400 0; M2 Pro 200 0
    Apple M2 100 0; M3 Ultra 819 0; M3 Max 300 0; M3 Pro 150 0; Apple M3 100 0; M4 Max 410 0; M4 Pro 273 0
    Apple M4 120 0
"""
# A laptop's GPU has a desktop card's name, and neither its memory nor its bus.
_MOBILE = re.compile(r"Laptop|Mobile|with Max-Q|\dM XT")


@lru_cache(maxsize=64)
def card_named(name: str) -> Card | None:
    """The first entry that the name holds, so a longer name is listed before its beginning."""
    for entry in re.split("[;\n]", _CARDS.strip()):
        known, gbs, gib = entry.strip().rsplit(" ", 2)
        if re.search(rf"\b{known}\b", name) and not _MOBILE.search(name):
            return Card(float(gbs), 1024 * float(gib) or None)
    return None
