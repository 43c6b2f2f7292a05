import signal
import subprocess
import sys
from pathlib import Path

import pytest

CRASH = """
import ctypes, pathlib, threading
from mxbase.crashes import reporting_crashes
with reporting_crashes(), reporting_crashes(pathlib.Path("my log")):
    thread = threading.Thread(target=getattr(ctypes.CDLL(None), "raise"), args=[{}])
    thread.start()
    thread.join()
"""


@pytest.mark.parametrize(
    ("number", "words"),
    [(signal.SIGFPE, "point exception"), (signal.SIGSEGV, "Segmentation fault"), (signal.SIGABRT, "Aborted")],
)
def test_a_native_crash_leaves_a_message_on_the_console_and_in_the_log(number, words):
    result = subprocess.run([sys.executable, "-c", CRASH.format(int(number))], capture_output=True, text=True)
    assert result.returncode == -number and result.stderr.count("native code crashed") == 1 and words in result.stderr
    assert words in Path("my log").read_text() and "threading.py" in Path("my log").read_text()


def test_without_a_crash_nothing_is_said():
    result = subprocess.run([sys.executable, "-c", CRASH.format(0)], capture_output=True, text=True, check=True)
    assert not result.stderr and not Path("my log").exists()
