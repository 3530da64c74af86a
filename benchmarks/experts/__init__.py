"""Benchmarks of live routing and of experts on demand. docs/performance.md holds their figures."""

import os

from stepscope.pool.process.worker import SPIN_COUNT

os.environ.setdefault("GOMP_SPINCOUNT", SPIN_COUNT)  # as in a worker, for models that run in this process
