"""Run the engine's tests on this machine's GPU, and then its benchmark. `./run gpu` installs what it needs first.

    python -m benchmarks.gpu [SHAPE]

The benchmark writes a random model of a 4B's shape to the cache, which takes 9 GB, and about as much of the GPU.
For a smaller GPU, name a smaller shape, such as qwen3.5-0.8b. It exits 2 if torch has no GPU to use.
"""

import argparse
import os
import subprocess
import sys

from engines import devices
from scripts.launching import ROOT

TESTS = ["tests/engines/runtimes/torch/test_engine.py", "tests/engines/generation/test_device_readout.py"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", nargs="?", default="qwen3-4b")
    shape = parser.parse_args().shape
    found = devices.find("auto")
    if found.kind == "cpu":
        print(found.problem or "There is no GPU that torch can use, so nothing was run.", file=sys.stderr)
        return 2
    print(f"Testing on the {found.name}.", flush=True)
    variables = os.environ | {"STEPSCOPE_TEST_DEVICE": found.kind}
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q", *TESTS], cwd=ROOT, env=variables)
    timed = subprocess.run([sys.executable, "-m", "benchmarks.engine", shape, "--review"], cwd=ROOT)
    return 1 if tested.returncode or timed.returncode else 0


if __name__ == "__main__":
    sys.exit(main())
