"""Files that perfdoctor writes: each whole or not at all, and never over one that it was given to read."""

import errno
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

PARTIAL = ".partial"
# /dev/stdout and its like may lead to a plain file, which the shell holds open.
_DESCRIPTOR_FOLDERS = (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))


def write_whole(path: Path, chunks: Iterable[bytes], mode: int = 0o666) -> None:
    """Replace a file, or leave it as it was and raise OSError.

    A link is followed, and a file that exists keeps its permissions. A new one gets `mode`, less the umask.
    """
    if is_stream(path):
        with open(path, "ab") as stream:
            stream.writelines(chunks)
        return
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    partial = target.with_name(f".{uuid4().hex}{PARTIAL}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.writelines(chunks)
        os.replace(partial, target)
    finally:
        with suppress(OSError):
            partial.unlink()


def is_stream(path: Path) -> bool:
    """Return whether the path is a pipe, a device or an open descriptor, which is written to and not replaced."""
    if path.absolute().parent in _DESCRIPTOR_FOLDERS:
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


def is_same(one: Path, other: Path) -> bool:
    """Return whether two paths lead to one file or folder, through links too. Neither has to exist."""
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other)
    return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))


def is_standard_input(path: Path) -> bool:
    """Return whether standard input was redirected from this file."""
    try:
        return os.path.samestat(os.fstat(0), os.stat(path))
    except OSError:
        return False
