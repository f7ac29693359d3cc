"""Recordings on disk: a folder that grows as the work goes, or that folder inside an attachment."""

import json
import os
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from perfdoctor.record.errors import UserError
from perfdoctor.record.files import HEADER, SAMPLES, SLICES, Damaged, header_bytes, line_bytes, read_files
from perfdoctor.record.limits import TRUST_VARIABLE, TooLarge
from perfdoctor.record.outputs import PARTIAL, is_same, write_whole
from perfdoctor.record.recording import Recording, Slice
from perfdoctor.record.samples import Sample

IN_ZIP = "recording/"
_FILES = (HEADER, SLICES, SAMPLES)
_LOCK = ".lock"
_MAX_ZIP_BYTES = 256 << 20


class Writer:
    """Keeps a folder in step with a recording, new or reopened. Holds the folder until close(), or the process ends."""

    def __init__(self, folder: Path, recording: Recording) -> None:
        from filelock import FileLock, Timeout

        self.folder, self.recording = Path(folder), recording
        self._secrets: set[str] = set()
        self._mutex = threading.Lock()
        self._lock = FileLock(self.folder / _LOCK, thread_local=False)
        try:
            self._refuse_strangers()
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"another perfdoctor is recording in {folder}. Wait, or choose another folder.") from None
        except OSError as error:
            raise self._cannot_write(error) from error
        is_new = not is_recording(self.folder)
        try:
            self._refuse_another_recording()
            self.save()
            self._replace(SLICES, (line_bytes(each, self._secrets) for each in recording.slices))
            self._replace(SAMPLES, (line_bytes(each, self._secrets) for each in recording.samples))
        except BaseException:
            if is_new:
                self._remove_files()  # a header without its slices would pass for a whole recording
            self.close()
            raise

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lock.release()

    def save(self) -> None:
        """Write everything but the slices and samples."""
        with self._mutex:
            self._replace(HEADER, [header_bytes(self.recording, self._secrets)])

    def add_slice(self, item: Slice) -> None:
        self.recording.slices.append(item)
        self._append(SLICES, item)

    def add_sample(self, item: Sample) -> None:
        self.recording.samples.append(item)
        # The sampler's thread has nobody to tell. The next slice or save meets the same full disk, and does.
        with suppress(UserError):
            self._append(SAMPLES, item)

    def _append(self, name: str, item: Slice | Sample) -> None:
        try:
            with self._mutex, open(self.folder / name, "ab", buffering=0) as file:
                line, size = line_bytes(item, self._secrets), file.tell()
                try:
                    while line:
                        line = line[file.write(line) :]
                except BaseException:
                    file.truncate(size)  # half a line would spoil the next one
                    raise
        except OSError as error:
            raise self._cannot_write(error) from error

    def _replace(self, name: str, chunks: Iterable[bytes]) -> None:
        try:
            write_whole(self.folder / name, chunks)
        except OSError as error:
            raise self._cannot_write(error) from error

    def _remove_files(self) -> None:
        for name in _FILES:
            with suppress(OSError):
                (self.folder / name).unlink()

    def _refuse_strangers(self) -> None:
        if self.folder.exists() and not is_recording(self.folder):
            held = [each.name for each in self.folder.iterdir()]
            if any(name != _LOCK and not name.endswith(PARTIAL) for name in held):
                raise UserError(f"{self.folder} already holds other files. Give --out a new or empty folder.")

    def _refuse_another_recording(self) -> None:
        if is_recording(self.folder):
            old, new = open_recording(self.folder), self.recording
            if (old.created, old.kind) != (new.created, new.kind) or len(old.slices) > len(new.slices):
                raise UserError(
                    f"{self.folder} already holds a recording. Go on with it (--resume), or give --out a new folder."
                )

    def _cannot_write(self, error: OSError) -> UserError:
        return UserError(
            f"cannot write the recording in {self.folder}: {error.strerror or error}. "
            "What was saved before is intact. Make room there, or choose another folder with --out."
        )


def is_recording(path: Path) -> bool:
    """Whether open_recording is the way to read it; not whether it is sound."""
    path = Path(path)
    try:
        if not path.is_file():  # a pipe can be read only once
            return (path / HEADER).is_file()
        with open(path, "rb") as file:
            return path.name == HEADER or file.read(4) == b"PK\x03\x04"
    except OSError:
        return False


def is_part_of(path: Path, source: Path) -> bool:
    """Return whether `path` is `source`, or is the folder or a file of the recording that `source` names."""
    folder = source.parent if source.name == HEADER else source
    folders = [folder, folder / IN_ZIP]
    parts = [source, *folders, *(each / name for each in folders for name in _FILES)]
    return any(is_same(path, part) for part in parts)


def open_recording(path: Path) -> Recording:
    path = Path(path)
    if not path.exists():
        raise UserError(f"{path} does not exist. Give the folder that perfdoctor printed, or a .zip from `report`.")
    try:
        if path.is_dir():
            return _read_folder(path)
        return _read_folder(path.parent) if path.name == HEADER else _read_zip(path)
    except TooLarge as error:
        raise UserError(
            f"{path} is over the limit for a recording: {error}. "
            f"If you trust it and have the memory, set {TRUST_VARIABLE}=1 and repeat."
        ) from None
    except Damaged as error:
        raise UserError(
            f"cannot read {path} as a recording: {error}. "
            "Give the folder that perfdoctor printed, or an unaltered .zip from `report`."
        ) from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}.") from error


def _read_folder(folder: Path) -> Recording:
    trusted = bool(os.environ.get(TRUST_VARIABLE)) or summary_file(folder).is_file()  # it was recorded here
    if not (folder / HEADER).exists() and (folder / IN_ZIP / HEADER).exists():  # an unpacked attachment
        folder /= IN_ZIP
    with ExitStack() as stack:
        return read_files(
            lambda name: stack.enter_context(open(folder / name, "rb")) if (folder / name).is_file() else None, trusted
        )


def _read_zip(path: Path) -> Recording:
    """Three known names are streamed through limits. Nothing is unpacked, so no name in the archive can do harm."""
    import zipfile
    import zlib

    if path.stat().st_size > _MAX_ZIP_BYTES:
        raise Damaged(f"it is over the limit of {_MAX_ZIP_BYTES >> 20} MB for a .zip")
    try:
        with zipfile.ZipFile(path) as archive, ExitStack() as stack:

            def opened(name: str) -> IO[bytes] | None:
                if IN_ZIP + name not in archive.namelist():
                    return None
                # zipfile bounds the output of no other method.
                if archive.getinfo(IN_ZIP + name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise Damaged(f"{name} is packed in a way that perfdoctor does not use")
                return stack.enter_context(archive.open(IN_ZIP + name))

            return read_files(opened, bool(os.environ.get(TRUST_VARIABLE)))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise Damaged("it is not a whole, unencrypted .zip") from error


def data_folder() -> Path:
    from platformdirs import user_data_path

    chosen = os.environ.get("PERFDOCTOR_DATA")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("perfdoctor", appauthor=False)


def new_folder() -> Path:
    import tempfile

    parent = data_folder() / "recordings"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
    except OSError as error:
        raise UserError(f"cannot make a folder in {parent}: {error.strerror}. Choose one with --out.") from error


def remember_latest(folder: Path) -> None:
    with suppress(OSError):  # only a convenience: a read-only home must not cost a measurement
        data_folder().mkdir(parents=True, exist_ok=True)
        write_whole(data_folder() / "latest", [os.fsencode(Path(folder).absolute())])
    remember_summary(folder, {})


def latest_folder() -> Path:
    try:
        folder = Path(os.fsdecode((data_folder() / "latest").read_bytes()))
    except OSError:
        raise UserError("there is no recording yet. Make one with `perfdoctor compare MODEL`, or name one.") from None
    if not is_recording(folder):
        raise UserError(f"the latest recording, {folder}, is gone. Name another, or run `perfdoctor compare MODEL`.")
    return folder


def or_latest(path: str) -> str:
    """`latest` stands for the latest recording, unless a file has that name."""
    return str(latest_folder()) if path == "latest" and not os.path.lexists(path) else path


def remember_summary(folder: Path, summary: dict[str, Any]) -> None:
    """For `list`, which could not otherwise find a folder given to --out. A file each, so that jobs need no lock."""
    folder, path = Path(folder).resolve(), summary_file(folder)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, [json.dumps([str(folder), _stamp(folder), summary]).encode()])


def summary_file(folder: Path) -> Path:
    from hashlib import sha256

    return data_folder() / "summaries" / f"{sha256(os.fsencode(Path(folder).resolve())).hexdigest()[:32]}.json"


def known_folders() -> dict[Path, dict[str, Any]]:
    """The user's recordings, each with its summary; that is empty if the recording has changed since."""
    known: dict[Path, dict[str, Any]] = {each.resolve(): {} for each in data_folder().glob("recordings/*")}
    with suppress(UserError):
        known[latest_folder().resolve()] = {}
    for path in data_folder().glob("summaries/*.json"):
        with suppress(OSError, ValueError, TypeError):
            folder, stamp, summary = json.loads(path.read_bytes())
            known[Path(folder)] = dict(summary) if stamp == _stamp(Path(folder)) else {}
    return {folder: summary for folder, summary in known.items() if _stamp(folder)}


def _stamp(folder: Path) -> list[int]:
    files = [os.stat(folder / name) for name in _FILES if os.path.isfile(folder / name)]
    return [number for file in files for number in (file.st_size, file.st_mtime_ns)]
