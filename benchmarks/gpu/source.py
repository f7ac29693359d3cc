"""Cuts llama-cpp-python's source package, which vendors llama.cpp, down to what the trial builds."""

import io
import re
import tarfile
from pathlib import Path

# The trial's flags, and left_out.cu, are written for the llama.cpp that this release vendors.
BINDING = "llama-cpp-python==0.3.38"

_KEPT = re.compile(
    r"""PKG-INFO | LICENSE\.md | llama_cpp/.*
    | vendor/llama\.cpp/(
        CMakeLists\.txt | LICENSE | scripts/[^/]*\.cmake | ui/apps/chat/[^/]*
        | (cmake|common|include|licenses|src|tools|vendor)/.*
        | ggml/(?!src/ggml-(?!cpu/|cuda/|rpc/)[^/]*/).*
    )""",
    re.VERBOSE,
)
_CUDA = "vendor/llama.cpp/ggml/src/ggml-cuda"
# Most of a CUDA build goes to kernels that the trial's models never call: other than Q8_0, or than heads of 128.
_UNUSED_KERNEL = re.compile(rb"^DECL_(?:MMQ|FATTN_MMA_F16|FATTN_TILE)_CASE\w*\((?!GGML_TYPE_Q8_0\)|128, 128).*\n", re.M)


def trim(package: Path, archive: Path) -> None:
    left_out = Path(__file__).with_name("left_out.cu").read_bytes()
    with tarfile.open(package) as whole, tarfile.open(archive, "w:xz") as small:

        def add(name: str, data: bytes, like: tarfile.TarInfo) -> None:
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), like.mtime
            small.addfile(member, io.BytesIO(data))

        for member in whole:
            name = member.name.partition("/")[2]
            if not (member.isfile() and _KEPT.fullmatch(name) and (file := whole.extractfile(member))):
                continue
            data = file.read()
            if name.endswith(".cu") and "-instance-" in name and (unused := _UNUSED_KERNEL.findall(data)):
                left_out, data = left_out + b"".join(unused), _UNUSED_KERNEL.sub(b"", data)
                if b"DECL_" not in data:
                    continue
            add(name, data, member)
        add(f"{_CUDA}/left-out.cu", left_out, member)
