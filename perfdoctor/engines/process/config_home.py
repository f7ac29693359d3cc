"""Where llama.cpp looks for config.ini, and the folder that an engine is shown in place of the user's."""

import contextlib
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import IniFile
from perfdoctor.settings.parsing.ini import MAX_BYTES, parse_ini

INI = PurePosixPath("llama.cpp/config.ini")  # within a config folder
SYSTEM_FOLDER = "/etc"


def home_variable(platform: str = sys.platform) -> str:
    """Return the variable that names the user's config folder."""
    return "APPDATA" if platform == "win32" else "XDG_CONFIG_HOME"


def system_ini(env: Mapping[str, str], platform: str = sys.platform) -> Path | None:
    """Return where an engine with these variables looks for the system's file."""
    folder = env.get("PROGRAMDATA") if platform == "win32" else SYSTEM_FOLDER
    return Path(folder, INI) if folder else None


def user_ini(env: Mapping[str, str], platform: str = sys.platform) -> Path | None:
    """Return where an engine with these variables looks for the user's file. macOS follows Linux here."""
    if folder := env.get(home_variable(platform)):
        return Path(folder, INI).absolute()
    home = None if platform == "win32" else env.get("HOME") or _account_home()
    return Path(home, ".config", INI).absolute() if home else None


def read_ini(path: str | Path) -> bytes:
    """Return the file's bytes, up to one more than the limit."""
    if Path(path).is_fifo():
        raise UserError(f"{path} is a pipe, which can be read only once. Put a file in its place.")
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}, which llama.cpp needs: {error.strerror}. Mend or remove it.") from None


def system_file(env: Mapping[str, str]) -> IniFile | None:
    """Return the system's file, unless there is none that llama.cpp could apply."""
    if path := system_ini(env):
        with contextlib.suppress(UserError):
            return IniFile(str(path), parse_ini(read_ini(path), str(path)), of_system=True)
    return None


def neighbours_of(ini: Path) -> list[str]:
    """Return the paths of what else is in the config folder that holds this file."""
    paths: list[Path] = []
    for folder in (ini.parent.parent, ini.parent):
        with contextlib.suppress(OSError):
            paths += folder.iterdir()
    return [str(path) for path in paths]


def make_config_home(folder: Path, text: str, neighbours: Iterable[str]) -> None:
    """Write `text` as the folder's config.ini, and link the rest of the user's configuration into it.

    Drivers and wrappers keep their own settings there, so they must find them as before.
    """
    copy = folder / INI
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(text.encode())
    # A container's user may be anyone. The launcher's private folder keeps out the machine's other users.
    for path, mode in ((folder, 0o755), (copy.parent, 0o755), (copy, 0o644)):
        path.chmod(mode)
    for target in neighbours:
        place = copy.parent if Path(target).parent.name == INI.parent.name else folder
        with contextlib.suppress(OSError):  # above all for the two names that are taken by now
            _link(place / Path(target).name, target)


def _link(link: Path, target: str) -> None:
    if sys.platform == "win32" and os.path.isdir(target):
        import _winapi

        _winapi.CreateJunction(target, str(link))  # unlike a symbolic link, it needs no privilege
    else:
        link.symlink_to(target)


def _account_home() -> str | None:
    if sys.platform != "win32":
        import pwd

        with contextlib.suppress(KeyError):
            return pwd.getpwuid(os.getuid()).pw_dir
    return None
