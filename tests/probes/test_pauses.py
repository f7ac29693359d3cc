import signal
import subprocess
import sys
import time

import pytest

SCRIPT = """
from perfdoctor.probes.pauses import Pauses
with Pauses() as pauses:
    print(flush=True)
    input()
    print(*pauses.so_far())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no Ctrl-Z")
def test_a_process_that_was_stopped_knows_for_how_long():
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        process.send_signal(signal.SIGCONT)
        count, seconds = map(float, process.communicate(b"\n")[0].split())
    assert count >= 1 and seconds > 1
