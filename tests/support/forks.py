"""Choose which of the tests' workers and servers can be forked, and keep the processes that they are forked from."""

import os
import threading

from scripts.launching import ROOT, spawn_server
from stepscope.pool.process.worker import environment, spawn
from tests.support import forking

# The starts of the variables that a server does not read as it imports. It never asks the Hub through Gradio's
# libraries, which do read HF_. Importing torch sets the last two.
READ_AFTER_IMPORTS = ("STEPSCOPE_", "MODELS_DIR", "HF_", "PYTEST_", "TORCHINDUCTOR_", "KMP_")


def _read_at_import(variables):
    return {name: value for name, value in variables.items() if not name.startswith(READ_AFTER_IMPORTS)}


class Forks:
    def __init__(self):
        self.modules = forking.PLAIN  # that workers begin with. With None, nothing is forked.
        self._for_workers = environment(network=False)
        self._for_servers = _read_at_import(os.environ)
        self._running = {}
        self._starting = threading.Lock()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._running.values():
            server.close()

    def start_worker(self, descriptor, output, *, network, spare):
        if not self.modules or network or spare or environment(network=False) != self._for_workers:
            return spawn(descriptor, output, network=network, spare=spare)
        return forking.fork_worker(self._requests(self.modules, self._for_workers), descriptor, output)

    def start_server(self, root, arguments, variables, output):
        variables = os.environ | variables
        if not self.modules or root != ROOT or _read_at_import(variables) != self._for_servers:
            return spawn_server(root, arguments, variables, output)
        servers = self._requests(forking.SERVER, self._for_servers | {"PYTHONPATH": str(ROOT)})
        workers = self._requests(self.modules, self._for_workers)
        return forking.fork_command(servers, ["serve", *arguments], root, variables, output, workers)

    def _requests(self, modules, variables):
        """Return the socket of the process that has imported these modules, which is started if need be."""
        with self._starting:
            if modules not in self._running:
                self._running[modules] = forking.ForkServer(modules, variables)
        return self._running[modules].requests
