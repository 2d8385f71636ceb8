"""Programs as they are measured: by the clock, by /proc, and through a terminal."""

import bisect
import fcntl
import itertools
import os
import pty
import struct
import subprocess
import termios
import threading
import time
from pathlib import Path


def memory_mb(pid, field="VmHWM"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), 0)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def timed(*commands, output=os.devnull, codes=(0,)):
    """Seconds and peak MB of the commands, one after the other."""
    began, peak = time.monotonic(), 0
    for command in commands:
        with Path(output).open("wb") as sink:
            process = subprocess.Popen(command, stdout=sink)
            while process.poll() is None:
                peak = max(peak, memory_mb(process.pid))
                time.sleep(0.01)
        assert process.returncode in codes, command
    return time.monotonic() - began, peak


class Terminal:
    """A program on a 160×45 pseudo-terminal."""

    def __init__(self, command):
        self._main, side = pty.openpty()
        fcntl.ioctl(side, termios.TIOCSWINSZ, struct.pack("HHHH", 45, 160, 0, 0))
        self._chunks, self._arrived = [], threading.Condition()
        self.began = time.monotonic()
        # setsid makes it the controlling terminal, which k9s opens by name.
        self.process = subprocess.Popen(["setsid", "--ctty", *command], stdin=side, stdout=side, stderr=side)
        os.close(side)
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._main)

    def _read(self):
        try:
            while data := os.read(self._main, 2**16):
                with self._arrived:
                    self._chunks.append((time.monotonic(), data))
                    self._arrived.notify_all()
        except OSError:
            pass  # the program has ended

    def shown(self, text, since, timeout=120):
        """Seconds from `since` until the text was written to the terminal."""
        wanted, tail = text.encode(), b""
        with self._arrived:
            for index in itertools.count(bisect.bisect(self._chunks, (since,))):
                while index == len(self._chunks):
                    assert self._arrived.wait(since + timeout - time.monotonic()), f"{text!r} never showed"
                at, data = self._chunks[index]
                if wanted in tail + data:
                    break
                tail = (tail + data)[-len(wanted) :]
        return at - since

    def press(self, keys, then):
        since = time.monotonic()
        os.write(self._main, keys.encode())
        return self.shown(then, since, 20)
