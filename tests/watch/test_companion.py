"""The client of `watch --run` ends with perfdoctor, and has the terminal until then."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from perfdoctor.engines.process import tree
from tests.engines.driving import eventually

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs a POSIX shell, signals and a terminal")

HOLDER = """
import signal, sys, time
from perfdoctor.watch import companion

signal.signal(signal.SIGHUP, signal.SIG_DFL)
for each in (signal.SIGINT, signal.SIGTERM):
    signal.signal(each, signal.default_int_handler)
with companion.running(sys.argv[1], "http://127.0.0.1:1", []) as is_done:
    print("ready", flush=True)
    while not is_done():
        time.sleep(0.02)
"""
SLEEPER = "sh -c 'echo $$ >&2; exec sleep 600'"
IN_ITS_OWN_SESSION = f"{sys.executable} -c 'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"
# An orphan, an orphan that has left the process group, a child without variables, and a pipeline.
FAMILY = f"({SLEEPER} &); ({IN_ITS_OWN_SESSION} {SLEEPER} &); env -i /bin/{SLEEPER} & {SLEEPER} | cat"


@contextmanager
def holding(line, count):
    """Yields perfdoctor's stand-in, and the first `count` processes that print their id."""
    argv, pipe, members = [sys.executable, "-c", HOLDER, line], subprocess.PIPE, []
    with subprocess.Popen(argv, stdin=pipe, stderr=pipe, start_new_session=True) as holder:
        try:
            members += [psutil.Process(int(holder.stderr.readline())) for _ in range(count)]
            members += tree.members(holder.pid)
            yield holder, members
        finally:
            for member in members:
                with suppress(psutil.Error):
                    member.kill()


def all_end(members):
    return eventually(lambda: not any(map(tree.alive, members)))


@pytest.mark.parametrize("name", ["SIGHUP", "SIGKILL", "SIGTERM", "SIGINT"])
def test_no_process_of_the_client_outlives_perfdoctor(name):
    with holding(FAMILY, 4) as (holder, members):
        holder.send_signal(getattr(signal, name))
        assert all_end(members)


def test_a_client_that_ignores_a_closed_terminal_and_sigterm_is_killed():
    with holding(f"(trap '' HUP TERM; {SLEEPER}) | cat", 1) as (holder, members):
        os.killpg(holder.pid, signal.SIGHUP)
        assert all_end(members)


def test_what_a_finished_client_left_behind_ends_and_nothing_else_does():
    with holding(SLEEPER, 1) as (_, others), holding(f"{SLEEPER} & read line", 1) as (holder, members):
        holder.stdin.close()
        assert holder.wait() == 0 and not tree.alive(members[0])
        assert tree.alive(others[0])


def test_the_client_reads_the_terminal_and_gets_its_ctrl_c():
    ours, theirs = os.openpty()
    takes_terminal = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)"
    client = "trap '' TERM; trap 'echo interrupted; exit' INT; read word </dev/tty; echo got $word; read more"
    argv = [sys.executable, "-c", takes_terminal + HOLDER, client]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=theirs, stdout=pipe, stderr=pipe, start_new_session=True) as holder:
        try:
            assert holder.stdout.readline() == b"ready\n"  # the client can answer before its holder has settled
            os.write(ours, b"hello\n")
            assert holder.stderr.readline() == b"got hello\n"
            os.write(ours, b"\x03")
            assert holder.stderr.readline() == b"interrupted\n"
        finally:
            holder.kill()
            os.close(ours)
            os.close(theirs)
