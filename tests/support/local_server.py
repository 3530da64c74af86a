"""The HTTP server under each of the tests' stand-ins."""

import socket
import threading
from contextlib import suppress
from http.server import ThreadingHTTPServer


class LocalServer(ThreadingHTTPServer):
    """A server on a free loopback port. It stops at once, and yet does not keep waking to ask if it should."""

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):  # on Linux, this wakes its loop
            self.socket.shutdown(socket.SHUT_RD)
        self.shutdown()
        self.server_close()
