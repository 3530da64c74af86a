"""The app on a Space, against stand-ins on loopback for ZeroGPU's device API and for a private Space's proxy."""

import http.client
import socket
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
from playwright.sync_api import expect

from scripts.launching import App, free_port
from tests.support.browsing import go, opened
from tests.support.local_server import LocalServer
from tests.support.visiting import finished, shared_link

SIGNATURE = "a.secret-signature"


@contextmanager
def serving(handle):
    class Handler(BaseHTTPRequestHandler):
        do_GET = do_POST = handle

        def log_message(self, *_):
            pass

    with LocalServer(Handler) as server:
        yield server.url


def test_on_zero_gpu_it_reports_its_start_and_a_private_page_needs_no_cookie(page, tmp_path):
    reports, turned_away, port = [], [], free_port()

    def device_api(request):
        with socket.socket() as knock:
            is_open = knock.connect_ex(("127.0.0.1", port)) == 0
        reports.append((request.path, "port open" if is_open else "port closed"))
        request.send_response(200)
        request.end_headers()

    def proxy(request):
        """It sets no cookie, as if the browser kept none."""
        if parse_qs(urlsplit(request.path).query).get("__sign") != [SIGNATURE]:
            turned_away.append(request.path)
            return request.send_error(404)
        behind = http.client.HTTPConnection("127.0.0.1", app.port)
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        behind.request(request.command, request.path, body, dict(request.headers))
        answer = behind.getresponse()
        request.send_response(answer.status)
        for name, value in answer.getheaders():
            if name != "transfer-encoding":
                request.send_header(name, value)
        with suppress(OSError, http.client.HTTPException):
            request.end_headers()
            while part := answer.read1():
                request.wfile.write(part)
        return behind.close()

    with serving(device_api) as api, serving(proxy) as front:
        zero = {"SPACES_ZERO_GPU": "true", "SPACES_ZERO_DEVICE_API_URL": api, "SPACE_ID": "owner/private"}
        env = zero | {"ACCELERATOR": "zero-a10g", "STEPSCOPE_HOME": tmp_path}
        with App("--host", "127.0.0.1", env=env, port=port) as app:
            assert reports == [("/startup-report", "port closed")]
            assert "torch" not in Path(f"/proc/{app.process.pid}/maps").read_text()
            page.goto(f"{front}/?__sign={SIGNATURE}#model=demo-100&model=demo-3000&max_tokens=8")
            go(view := opened(page, "compare"))
            finished(view, 2)
            expect(view.locator(".plot .point").first).to_be_visible()
            expect(page.get_by_role("alert")).to_have_count(0)
            assert SIGNATURE not in shared_link(page, view)
            assert httpx.get(f"{app.url}/v1/telemetry?model=demo-100").json()["device"] == "cpu"
            page.goto("about:blank")
    assert [path for path in turned_away if path.endswith((".js", ".css")) and "/page/" not in path] == []
