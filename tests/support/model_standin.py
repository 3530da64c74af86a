"""A model server on loopback, for what real ones cannot be asked to do: sleep, fail, and talk for ever."""

import json
import select
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from tests.support.local_server import LocalServer


def chunk(text, reason=None):
    return {"choices": [{"delta": {"content": text}, "finish_reason": reason}]}


class ModelStandin(LocalServer):
    """`events` are sent as they are. With `endless`, the reply then goes on until its client leaves."""

    def __init__(self, events=(), *, models=("only",), endless=False):
        super().__init__(_Handler)
        self.events, self.models, self.endless = list(events), models, endless
        self.asleep = 0  # requests still to answer with 503
        self.refusals = []  # a status and a body for each of the next POSTs
        self.requests = []  # each POST's path, headers and body
        self.talking = set()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.server.asleep:
            self.server.asleep -= 1
            return self.answer(503, {"error": "starting"})
        return self.answer(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.path, self.headers, body))
        if server.refusals:
            return self.answer(*server.refusals.pop(0))
        server.talking.add(self)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError):
            for event in server.events:
                self.say(event)
            while server.endless and not select.select([self.connection], [], [], 0.05)[0]:
                self.say(chunk("."))
        return server.talking.discard(self)

    def say(self, event):
        data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
        self.wfile.write(f"data: {data}\r\n\r\n".encode())

    def answer(self, status, document):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())
