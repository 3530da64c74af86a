"""On the test cluster's path: the first actor to reach its ninth request says where it is, and stands still."""

import itertools
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

if any(argument.endswith("default_worker.py") for argument in sys.orig_argv[:2]):
    from stepscope.service.batch.backends.local import LocalSession

    run, calls = LocalSession.run, itertools.count()

    def run_or_stall(*arguments):
        if next(calls) == 8:
            with suppress(FileExistsError):
                Path(os.environ["STALLED_TASK"]).symlink_to(str(os.getpid()))
                threading.Event().wait()
        return run(*arguments)

    LocalSession.run = run_or_stall
