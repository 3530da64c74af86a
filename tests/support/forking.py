"""Start the tests' workers and servers by fork, from a process that has done their imports.

The imports take a third of a second for a worker, five seconds with transformers, and four for a server, and the
tests start hundreds. What is forked is the real program, in a process of its own. A test marked `spawned_workers`
starts everything in the ordinary way.
"""

import ctypes
import gc
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

PLAIN = (
    "stepscope.pool.process.worker_main",
    "engines.convert.writing",
    "engines.runtimes.llama.runtime",
    "charset_normalizer",
    "filelock",
)
WITH_TORCH = (
    *PLAIN,
    "peft.tuners.lora.bnb",  # which PEFT imports, and bitsandbytes with it, as it adds its first layer
    "engines.reference.measuring",
    "engines.runtimes.torch.lora",
    "engines.runtimes.torch.transformers_model",
    "transformers.models.gpt2.modeling_gpt2",
    "transformers.models.llama.modeling_llama",
)
SERVER = ("stepscope.cli", "stepscope.server", "tests.support.warm_server")
PR_SET_PDEATHSIG = 1
MOST_BYTES = 1 << 17  # of a request to fork


class ForkServer:
    def __init__(self, modules, environment):
        self.requests, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far_end:
            command = [sys.executable, "-P", __file__, str(far_end.fileno()), *modules]
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[far_end.fileno()], env=environment
            )
        assert self.requests.recv(16) == b"ready"

    def close(self):
        self._process.kill()
        self._process.wait()
        self.requests.close()


def fork_worker(requests, connection, output):
    return _fork(requests, {"folder": str(Path.cwd())}, output.fileno(), connection)


def fork_command(requests, arguments, folder, variables, output, workers):
    """Run `stepscope` with these arguments, and with `variables` added. It forks its own workers from `workers`."""
    request = {"folder": str(folder), "arguments": arguments, "variables": variables}
    return _fork(requests, request, output.fileno(), workers.fileno())


def _fork(requests, request, *descriptors):
    news, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with far_end:
        socket.send_fds(requests, [json.dumps(request).encode()], [far_end.fileno(), *descriptors])
    return Forked(news)


class Forked:
    """The part of `Popen` that `Worker` and `App` use. `news` brings the process's id, and later its exit status."""

    def __init__(self, news):
        self.pid = int(news.recv(16))
        self.returncode = None
        self._ended = threading.Event()
        threading.Thread(target=self._await_end, args=(news,), daemon=True).start()

    def _await_end(self, news):
        with news:
            self.returncode = int(news.recv(16) or -signal.SIGKILL)
        self._ended.set()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired("worker", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(request, output, connection):
    """Become the program that was asked for. It ends as that program does, and never returns."""
    os.setpgid(0, 0)
    os.chdir(request["folder"])
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    gc.enable()
    if "arguments" in request:
        _run_command(request, socket.socket(fileno=connection))
    sys.argv[1:] = [str(connection)]
    sys.modules["stepscope.pool.process.worker_main"].main()


def _run_command(request, workers):
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.environ.update(request["variables"])
    worker = sys.modules["stepscope.pool.process.worker"]
    spawn = worker.spawn

    def fork_or_spawn(descriptor, output, *, network, spare):
        if network:
            return spawn(descriptor, output, network=network, spare=spare)
        return fork_worker(workers, descriptor, output)

    worker.spawn = fork_or_spawn
    sys.modules["stepscope.cli"].main(request["arguments"])


def _run_and_report(request, news, *descriptors):
    """Fork the program, and stay as its parent to tell how it ended."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    pid = os.fork()
    if not pid:
        os.close(news)
        _run(request, *descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    os.write(news, b"%d" % pid)
    os.write(news, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _serve(descriptor, *modules):
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    requests = socket.socket(fileno=int(descriptor))
    requests.send(b"ready")
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, MOST_BYTES, 3)
        if not request:
            return
        if not os.fork():
            requests.close()
            _run_and_report(json.loads(request), *descriptors)
        for received in descriptors:
            os.close(received)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


if __name__ == "__main__":
    _serve(*sys.argv[1:])
