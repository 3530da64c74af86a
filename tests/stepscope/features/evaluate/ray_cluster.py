"""A Ray cluster on loopback, run as a script: a head and two nodes. It prints its address, and lasts until killed.

One task stalls in mid-checkpoint (see ray_site/), and its node is then killed.
"""

import os
import signal
import time
from pathlib import Path

import psutil
from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with the dashboard and usage statistics off, this server asks cloud metadata hosts where it is running.
Node.start_api_server = lambda *_, **__: None


def main():
    stalled = Path("stalled-task").absolute()
    os.environ |= {"STALLED_TASK": str(stalled), "PYTHONPATH": str(Path(__file__).with_name("ray_site"))}
    cluster = Cluster(enable_token_auth=False)
    small = {"resources": {"TPU": 0}, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}
    try:
        cluster.add_node(
            num_cpus=0, include_dashboard=False, no_monitor=True, include_log_monitor=False, **small
        )
        nodes = [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
        print(cluster.address, flush=True)
        while not stalled.is_symlink():
            time.sleep(0.05)
        above = {parent.pid for parent in psutil.Process(int(stalled.readlink().name)).parents()}
        (doomed,) = [node for node in nodes if node.all_processes["raylet"][0].process.pid in above]
        cluster.remove_node(doomed, allow_graceful=False)
        signal.pause()
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()
