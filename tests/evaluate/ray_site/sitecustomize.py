"""On the test cluster's path: the first task to reach its sixth item says where it is, and stands still."""

import itertools
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

if any(argument.endswith("default_worker.py") for argument in sys.orig_argv[:2]):
    from stepscope.features.evaluate import running

    measure, measured = running.measure, itertools.count()

    def measure_or_stall(*arguments, **options):
        if next(measured) == 5:
            with suppress(FileExistsError):
                Path(os.environ["STALLED_TASK"]).symlink_to(str(os.getpid()))
                threading.Event().wait()
        return measure(*arguments, **options)

    running.measure = measure_or_stall
