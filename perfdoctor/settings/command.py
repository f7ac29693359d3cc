"""A run as the user typed it, taken apart."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from perfdoctor.record.facts import EngineKind, Facts
from perfdoctor.record.user_script import UserScript
from perfdoctor.settings.descriptions import Description, about


@dataclass
class Container:
    """`docker run OPTIONS IMAGE`; what follows the image is in Command.args."""

    runtime: list[str]  # up to and including "run"
    options: list[str]
    image: str


@dataclass
class HostServer:
    """The user's own Ollama, as far as it can be seen from here."""

    url: str
    variables: dict[str, str] = field(default_factory=dict)  # those that bear on speed
    variables_known: bool = False
    launcher: Literal["systemd", "docker", "compose", "snap", "shell"] | None = None
    platform: Literal["linux", "windows", "macos", "wsl"] | None = None
    pid: int | None = None
    program: str | None = None
    log_file: str | None = None
    log_command: list[str] = field(default_factory=list)
    no_copy: str = ""  # why perfdoctor cannot start its like, if it cannot

    @property
    def shares_our_files(self) -> bool:
        return bool(self.platform) and self.launcher not in ("docker", "compose")


@dataclass
class Hosted:
    """A model that Ollama knows by name. With Command.url it runs in `server`; without, in one that is started."""

    name: str | None = None
    weights: str | None = None  # its GGUF, where that can be read from here
    store: str | None = None
    version: str | None = None  # Ollama's
    server: HostServer | None = None


@dataclass(frozen=True)
class IniEntry:
    """One `key = value` of llama.cpp's config.ini."""

    section: str
    key: str
    value: str = field(repr=False)  # it may be a secret
    flag: str = ""  # what it amounts to; empty if the run's program ignores it
    takes_value: bool = True


@dataclass(frozen=True)
class IniFile:
    """The user's or the system's config.ini. Engines read a copy of the user's."""

    path: str  # as its user would find it
    entries: tuple[IniEntry, ...]
    of_system: bool = False
    neighbours: tuple[str, ...] = ()  # in a container, the paths of the rest of the user's configuration
    removed: tuple[str, ...] = ()  # the keys that changes have taken out


@dataclass
class Captured:
    """A script whose first request has been seen."""

    told: UserScript
    words: list[str] = field(default_factory=list)  # that start it, if it is measured in its own process
    model_number: int = 0  # which of the Llama() that it makes is the measured one


@dataclass
class Behind:
    """What this machine shows of the process behind a URL."""

    facts: Facts
    line: "Command | None" = None  # starts a copy of it, for changes that need a load
    model_file: str | None = None


@dataclass
class Command:
    engine: EngineKind  # for a container, a guess until its image has been inspected
    program: list[str] = field(default_factory=list)  # llama-cli | llama serve | python -m llama_cpp.server | python
    args: list[str] = field(default_factory=list)
    env: dict[str, str | None] = field(default_factory=dict)  # None unsets an inherited variable
    wrapper: list[str] = field(default_factory=list)  # numactl, taskset, nice and their arguments
    keywords: dict[str, Any] = field(default_factory=dict)  # for Llama(), or Ollama's load options
    request: dict[str, Any] = field(default_factory=dict)  # in its own spelling, over the profile's; None removes one
    config: dict[str, Any] | None = None  # the content of --config_file; engines run a copy of this
    config_path: str | None = None
    ini_files: tuple[IniFile, ...] | None = None  # the system's first; None until they have been looked for
    url: str | None = None
    api_key: str | None = None
    script: list[str] = field(default_factory=list)  # app.py and its arguments, until its Llama() is captured
    captured: Captured | None = None
    container: Container | None = None
    pid: int | None = None  # of the server behind a URL
    log_path: str | None = None
    behind: Behind | None = None
    # Why the line cannot be run as it stands, though its settings can be read. with_config() raises the first.
    obstacles: list[str] = field(default_factory=list)
    hosted: Hosted | None = None
    recorded_as: EngineKind | None = None  # a bare URL is an endpoint, whatever turns out to be behind it
    notes: list[str] = field(default_factory=list, compare=False)  # what its user must be told of how it was read

    @property
    def kind(self) -> EngineKind:
        return self.recorded_as or self.engine

    def as_copy(self) -> "Command":
        """Return the line of the server behind a URL where that is known, with this run's requests."""
        return replace(self.behind.line, request=self.request) if self.behind and self.behind.line else self

    @property
    def about(self) -> Description:
        return about(self.engine)
