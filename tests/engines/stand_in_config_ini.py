"""Plays a llama.cpp build that reads config.ini, in front of a program that does not.

Usage: stand_in_config_ini.py SYSTEM_FOLDER JOURNAL PROGRAM... -- ARGUMENTS

As llama.cpp does, it applies the files before it looks at any argument, --help included. What it would do is only
written to the journal: it opens no connection and runs no tool. The other settings reach the program as flags.
It shares no code with perfdoctor, so that it can tell where perfdoctor reads a file wrongly.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

# Each option's spellings and variable. Capitals after them stand for a value.
JOURNAL_ONLY = """
--connect (env: LLAMA_ARG_CONNECT)
--connect-code CODE (env: LLAMA_ARG_CONNECT_CODE)
--tools TOOLS (env: LLAMA_ARG_TOOLS)
-ag, --agent, -no-ag, --no-agent (env: LLAMA_ARG_AGENT)
--sleep-idle-seconds SECONDS
--log-file FILE (env: LLAMA_ARG_LOG_FILE)
-hf, --hf-repo REPO (env: LLAMA_ARG_HF_REPO)
-hft, --hf-token TOKEN (env: HF_TOKEN)
"""
PASSED_ON = """
-t, --threads N (env: LLAMA_ARG_THREADS)
-ub, --ubatch-size N (env: LLAMA_ARG_UBATCH)
-ncmoe, --n-cpu-moe N (env: LLAMA_ARG_N_CPU_MOE)
--api-key KEY (env: LLAMA_API_KEY)
"""
END = r"[ \t]*(?:[;#][^\r\n]*)?(?:\r\n|\n|\r|\Z)"
LINE = re.compile(rf"(?:\[[ \t]*([^\]]+)\]|([A-Za-z_][\w.-]*)[ \t]*=[ \t]*([^;#\r\n]*?)|){END}", re.ASCII)


def applied_sections(text):
    """Return the two sections that are applied, or None for a file that llama.cpp refuses."""
    sections, name, at = {}, "default", 0
    while at < len(text):
        if not (line := LINE.match(text, at)):
            return None
        if line[1]:
            name = line[1]
            sections[name] = {}
        elif line[2]:
            sections.setdefault(name, {})[line[2]] = line[3]
        at = line.end()
    return [sections.get("*", {}), sections.get("default", {})]


def option_for(key):
    for row in (JOURNAL_ONLY + PASSED_ON).splitlines():
        if key in [word.lstrip("-") for word in re.findall(r"(?<!\S)-[\w-]+|(?<=env: )\w+", row)]:
            return re.search(r"--[\w-]+", row)[0]
    return None


def main():
    system, journal, *words = sys.argv[1:]
    program, arguments = words[: words.index("--")], words[words.index("--") + 1 :]
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path(os.environ.get("HOME", "/nowhere"), ".config"))
    settings = []
    for path in (Path(system, "llama.cpp/config.ini"), home / "llama.cpp/config.ini"):
        if not path.exists():
            continue
        if "cli" not in program[-1]:  # llama-cli logs only errors at this point
            print(f"using config file: {path}", file=sys.stderr, flush=True)
        if (sections := applied_sections(path.read_bytes().decode())) is None:
            sys.exit(f"failed to parse server config file: {path}")
        for section in sections:
            settings += {option_for(key): value for key, value in sorted(section.items()) if option_for(key)}.items()
        if log := dict(settings).get("--log-file"):
            Path(log).write_text("")
    others = sorted(str(path.relative_to(home)) for path in [*home.glob("*"), *home.glob("*/*")] if path.is_file())
    with open(journal, "a") as file:
        print(json.dumps({"arguments": arguments, "settings": settings, "sees": others}), file=file)
    if "--help" in arguments:
        print(JOURNAL_ONLY + PASSED_ON, flush=True)
        sys.exit(subprocess.call([*program, "--help"]))
    if os.devnull in arguments:
        sys.exit("failed to load model")
    flags = [word for flag, value in settings if f"{flag} " in PASSED_ON for word in (flag, value)]
    os.execv(program[0], [*program, *flags, *arguments])


if __name__ == "__main__":
    main()
