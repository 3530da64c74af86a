"""Start the workers of the tests' own services by fork, from a process that has done their imports.

A worker's imports take a third of a second, or five seconds with transformers, and the tests start hundreds.
What is forked is the real worker, in a process of its own. Servers and commands that run as processes start theirs
in the ordinary way, and so do tests marked `spawned_workers`.
"""

import ctypes
import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from stepscope.pool.process import worker_main

PLAIN = ("engines.convert.writing",)
WITH_TORCH = (
    *PLAIN,
    "peft.tuners.lora.bnb",  # which PEFT imports, and bitsandbytes with it, as it adds its first layer
    "engines.reference.measuring",
    "engines.runtimes.torch.lora",
    "engines.runtimes.torch.transformers_model",
)
PR_SET_PDEATHSIG = 1


class ForkServer:
    def __init__(self, modules, environment):
        self._socket, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far_end:
            command = [sys.executable, "-P", __file__, str(far_end.fileno()), *modules]
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[far_end.fileno()], env=environment
            )
        assert self._socket.recv(16) == b"ready"

    def fork(self, descriptor, output):
        news, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far_end:
            descriptors = [descriptor, output.fileno(), far_end.fileno()]
            socket.send_fds(self._socket, [bytes(Path.cwd())], descriptors)
        return Forked(news)

    def close(self):
        self._process.kill()
        self._process.wait()
        self._socket.close()


class Forked:
    """The part of `Popen` that `Worker` uses. `news` brings the process's id, and later its exit status."""

    def __init__(self, news):
        self.pid = int(news.recv(16))
        self.returncode = None
        self._ended = threading.Event()
        threading.Thread(target=self._await_end, args=(news,), daemon=True).start()

    def _await_end(self, news):
        with news:
            self.returncode = int(news.recv(16) or -signal.SIGKILL)
        self._ended.set()

    def wait(self, timeout=None):
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired("worker", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run_and_report(folder, connection, output, news):
    """Fork the worker, and stay as its parent to tell how it ended."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    pid = os.fork()
    if not pid:
        os.close(news)
        os.setpgid(0, 0)
        os.chdir(folder)
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output, stream.fileno())
        sys.argv[1:] = [str(connection)]
        gc.enable()
        worker_main.main()
    os.close(connection)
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
        folder, descriptors, *_ = socket.recv_fds(requests, 4096, 3)
        if not folder:
            return
        if not os.fork():
            requests.close()
            _run_and_report(folder, *descriptors)
        for received in descriptors:
            os.close(received)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


if __name__ == "__main__":
    _serve(*sys.argv[1:])
