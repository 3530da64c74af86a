import itertools
import re
import socket
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from scripts import launching
from scripts.chromium import launch_chromium
from tests.support.browsing import heard, script_first

# A page lives for a few seconds here, too short to repay optimising its scripts or collecting their garbage. In one
# process, what was compiled for one test serves the next.
THRIFTY = (
    "--js-flags=--no-turbofan --no-maglev --single-threaded --min-semi-space-size=64 --initial-old-space-size=512"
    " --no-memory-reducer --no-incremental-marking --no-flush-bytecode --no-enable-lazy-source-positions",
    "--renderer-process-limit=1",
)
# A request to any other host fails at once, and is heard of as that. Hearing of all requests would be costly.
LOOPBACK_ONLY = (
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)
is_ours = re.compile(r"https?://(127\.0\.0\.1|localhost)[:/]|data:|blob:|file:").match
# Each server's storage is emptied at a visitor's first page there. Going there to do so would cost a load.
FORGET_EARLIER_VISITORS = """(visitor) => {
  if (location.protocol !== "http:") return;
  for (const storage of [sessionStorage, localStorage]) {
    if (storage.testVisitor !== visitor) storage.clear();
    storage.testVisitor = visitor;
  }
}"""
visitors = itertools.count()


@pytest.fixture(scope="package")
def browser():
    """For this folder only, since Playwright keeps an event loop running in this thread."""
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield launch_chromium(playwright, *THRIFTY, *LOOPBACK_ONLY)


@pytest.fixture(scope="package")
def context(browser):
    """The tests share one tab, which has Gradio's and plotly's scripts compiled after its first visit."""
    context = browser.new_context(reduced_motion="reduce")
    context.set_default_timeout(60_000)
    return context


@pytest.fixture(scope="package", autouse=True)
def reused_ports():
    """A server gets the port of one that has ended, for which the browser has kept and compiled Gradio's scripts."""
    given, free_port = [], launching.free_port

    def used_or_new():
        for port in given:
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
        given.append(free_port())
        return given[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launching, "free_port", used_or_new)
        yield


@pytest.fixture
def page(context):
    """A new visitor. An uncaught error in the page fails the test, and so does a request to another host."""
    page = context.pages[0] if context.pages else context.new_page()
    page.set_viewport_size({"width": 1440, "height": 900})
    with script_first(page, f"({FORGET_EARLIER_VISITORS})('{next(visitors)}')"):
        with heard(page, "requestfailed") as failed, heard(page, "pageerror") as errors:
            yield page
        if not page.is_closed():
            page.unroute_all()
            page.goto("about:blank")
    context.set_offline(False)
    context.clear_cookies()
    context.clear_permissions()
    assert [error.stack for error in errors] == []
    assert [request.url for request in failed if not is_ours(request.url)] == []


@pytest.fixture
def network(page):
    """The page gets `network`, which a test can tell to fail or to hold its answers."""
    with script_first(page, Path(__file__).with_name("network.js").read_text()):
        yield
