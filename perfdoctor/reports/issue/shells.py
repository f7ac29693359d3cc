"""How each shell says the few things that a report's steps do."""

import re
import shlex
import subprocess
from collections.abc import Mapping

PROMPT = "__PROMPT__"
Env = Mapping[str, str | None]

# The placeholder for a home folder would keep its owner from running the steps.
HOME = re.compile(r"(?:/home|/Users|[A-Za-z]:\\Users)[/\\]USER\d*(?=[/\\])")
_JSON = "Content-Type: application/json"
_TIME = r"%{http_code} in %{time_total} s\n"


class Posix:
    language = "shell"

    def prompt(self, words: int) -> str:
        return f"""PROMPT="Go on:$(printf ' one%.0s' $(seq {words}))\""""

    def join(self, words: list[str]) -> str:
        return shlex.join(words)

    def run(self, words: list[str], env: Env, script: str = "") -> list[str]:
        """`script` is its standard input."""
        unset = [word for name, value in env.items() if value is None for word in ("-u", shlex.quote(name))]
        assigned = [f"{name}={self._word(value)}" for name, value in env.items() if value is not None]
        line = " ".join([*["env"] * bool(unset), *unset, *assigned, *map(self._word, words)])
        return [f"{line} <<'END'", script, "END"] if script else [line]

    def serve(self, words: list[str], env: Env, ready: list[str], requests: list[str]) -> list[str]:
        return [
            self.run(words, env)[0] + " &",
            f"until curl -sfo /dev/null {shlex.join(ready)}; do kill -0 $! || break; sleep 1; done",
            *requests,
            "kill $!; wait $!",
        ]

    def post(self, options: list[str], body: str) -> list[str]:
        data = shlex.quote(body).replace(PROMPT, "'\"$PROMPT\"'", 1)
        return [f"curl -sS {shlex.join(options)} -H '{_JSON}' -o /dev/null -w '{_TIME}' \\", f"  -d {data}"]

    def _word(self, word: str) -> str:
        if home := HOME.match(word):
            return "~/" + shlex.quote(word[home.end() + 1 :])
        return '"$PROMPT"' if word == PROMPT else shlex.quote(word)


class PowerShell:
    """Version 5.1, which Windows ships, loses the quotes inside a program's arguments, so JSON goes through a pipe."""

    language = "powershell"

    def prompt(self, words: int) -> str:
        return f"$words = 'Go on:' + ' one' * {words}"

    def join(self, words: list[str]) -> str:
        return " ".join(map(self._word, words))

    def run(self, words: list[str], env: Env, script: str = "") -> list[str]:
        line = "& " + self.join(words)
        return self._under(env, ["@'", script, f"'@ | {line}"] if script else [line])

    def serve(self, words: list[str], env: Env, ready: list[str], requests: list[str]) -> list[str]:
        # The home folder, which is filled in later, may have a blank in its name.
        arguments = " ".join(f'"{w}"' if HOME.match(w) else subprocess.list2cmdline([w]) for w in words[1:])
        start = f"$server = Start-Process -PassThru -NoNewWindow {self._word(words[0])} {self._word(arguments)}"
        ask = f"curl.exe -sf -o NUL {self.join(ready)}"
        return [
            *self._under(env, [start]),
            f"do {{ Start-Sleep 1; {ask} }} while ($LASTEXITCODE -and !$server.HasExited)",
            *requests,
            "$server | Stop-Process -PassThru | Wait-Process",
        ]

    def post(self, options: list[str], body: str) -> list[str]:
        data = self._word(body).replace(PROMPT, "' + $words + '", 1)
        return [
            f"{data} |",
            f"  curl.exe -sS {self.join(options)} -H '{_JSON}' -o NUL -w '{_TIME}' -d '@-'",
        ]

    def _under(self, env: Env, lines: list[str]) -> list[str]:
        """A variable would otherwise stay set for the next run."""
        if not env:
            return lines
        before = "; ".join(f"$env:{name} = {self._text(value) if value else '$null'}" for name, value in env.items())
        return [before, *lines, "; ".join(f"$env:{name} = $null" for name in env)]

    def _word(self, word: str) -> str:
        if word == PROMPT:
            return "$words"
        return word if re.fullmatch(r"--?[A-Za-z][\w-]*|[A-Za-z][\w./:-]*|[1-9]\d*", word) else self._text(word)

    def _text(self, text: str) -> str:
        if HOME.search(text):
            return '"' + "${HOME}".join(re.sub(r'[`"$“”„]', r"`\g<0>", part) for part in HOME.split(text)) + '"'
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", text) + "'"


Shell = Posix | PowerShell
