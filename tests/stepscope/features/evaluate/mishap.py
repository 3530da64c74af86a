"""Run with `kill|fill ARGUMENTS`: the command, with a mishap after its third result."""

import itertools
import os
import resource
import signal
import sys

from stepscope.cli import main
from stepscope.service.batch import AnswerStore

MISHAPS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "fill": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1)),
}

if __name__ == "__main__":
    mishap, save, saves = MISHAPS[sys.argv.pop(1)], AnswerStore.write, itertools.count(1)

    def save_then_suffer(*arguments):
        save(*arguments)
        if next(saves) == 3:
            mishap()

    AnswerStore.write = save_then_suffer
    main()
