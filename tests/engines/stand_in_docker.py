"""Plays docker for one image, described by STAND_IN_IMAGE, by starting its engine on this machine.

It keeps its containers as files in STAND_IN_STATE. As with docker, killing the client leaves the container running.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

IMAGE = json.loads(os.environ["STAND_IN_IMAGE"])
STATE = Path(os.environ["STAND_IN_STATE"])
SWITCHES = ("--rm", "--interactive")


def run(words):
    options = []
    while words[0].startswith("-"):
        name = words.pop(0)
        options.append((name, None if name in SWITCHES else words.pop(0)))
    with (STATE / "runs").open("a") as runs:
        runs.write(json.dumps(options) + "\n")

    def values(*names):
        return [value for name, value in options if name in names]

    def outside(word):
        for volume in values("-v", "--volume"):
            source, target = volume.split(":")[:2]
            if word.startswith(target + "/"):
                return source + word.removeprefix(target)
        return word.replace("0.0.0.0", "127.0.0.1")

    chosen = values("--entrypoint")
    entrypoint = [word for word in chosen[-1:] if word] if chosen else IMAGE.get("Entrypoint", [])
    env = dict(entry.split("=", 1) for entry in IMAGE.get("Env", []) + values("-e", "--env"))
    env = {name: outside(value) for name, value in env.items()}
    if "CONFIG_FILE" in env:
        config = json.loads(Path(env["CONFIG_FILE"]).read_text())
        config["models"][0]["model"] = outside(config["models"][0]["model"])
        env["CONFIG_FILE"] = str(STATE / "config.json")
        Path(env["CONFIG_FILE"]).write_text(json.dumps(config))
    argv = [outside(word) for word in entrypoint + (words[1:] or IMAGE.get("Cmd", []))]
    record = STATE / values("--name")[0]
    # The shell's exit leaves the engine with another parent, as a daemon's container has.
    script = 'exec 3<&0; "$@" <&3 & echo $! > "$0"'
    held, holder = os.pipe()
    subprocess.run(["/bin/sh", "-c", script, record, *argv], env=env, start_new_session=True, pass_fds=[holder])
    os.close(holder)
    os.read(held, 1)
    record.unlink(missing_ok=True)


match sys.argv[1:]:
    case ["image", "inspect", "engine:latest" | "ollama/ollama"]:
        print(json.dumps([{"Config": IMAGE}]))
    case ["container", "inspect", name] if (STATE / name).exists():
        print(json.dumps([{"State": {"Pid": int((STATE / name).read_text() or 0)}}]))
    case ["rm", "--force", name]:
        with contextlib.suppress(OSError, ValueError):
            os.kill(int((STATE / name).read_text()), signal.SIGKILL)
        (STATE / name).unlink(missing_ok=True)
    case ["run", *words]:
        run(words)
    case _:
        sys.exit("Error: no such image or container")
