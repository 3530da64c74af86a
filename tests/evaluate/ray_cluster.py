"""A Ray cluster of two nodes on loopback, run as a script. It prints its address, and lasts until stdin closes.

Told "lose", it kills the second node as soon as a model is running there.
"""

import sys
import time
from contextlib import suppress

import psutil
from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with the dashboard and usage statistics off, this server asks cloud metadata hosts where it is running.
Node.start_api_server = lambda *_, **__: None


def runs_a_model(node):
    with suppress(psutil.Error):
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        return any("stepscope.pool.child" in child.cmdline() for child in raylet.children(recursive=True))
    return False


def main():
    cluster = Cluster(enable_token_auth=False)
    small = {
        "num_cpus": 1,
        "resources": {"TPU": 0},
        "node_ip_address": "127.0.0.1",
        "object_store_memory": 80 << 20,
    }
    try:
        cluster.add_node(include_dashboard=False, no_monitor=True, include_log_monitor=False, **small)
        second = cluster.add_node(**small)
        print(cluster.address, flush=True)
        for _ in sys.stdin:
            while not runs_a_model(second):
                time.sleep(0.02)
            cluster.remove_node(second, allow_graceful=False)
            print("lost", flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()
