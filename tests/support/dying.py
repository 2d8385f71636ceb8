"""Runs gputui and kills it with SIGKILL just before its Nth write: `python -m tests.support.dying N ARGS…`."""

import itertools
import os
import signal
import sys

from gputui.cli.main import main
from tests.support.writes import watch_writes

last, count = int(sys.argv.pop(1)), itertools.count(1)
watch_writes(setattr, lambda write: next(count) == last and os.kill(os.getpid(), signal.SIGKILL))
main()
