"""Benchmarks of live routing and of experts on demand. docs/experts.md holds their figures."""

import os

os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # as in a worker, for models that run in this process

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
