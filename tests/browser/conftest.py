import re
import shutil
from pathlib import Path

import pytest

BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")  # the quickest first


@pytest.fixture(scope="module")
def browser():
    """For a module only, since Playwright keeps an event loop running in this thread."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    found = next(filter(None, map(shutil.which, BROWSERS)), None)
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=quiet)


@pytest.fixture(scope="module")
def context(browser):
    """A module's tests share one tab, which has Gradio's and plotly's scripts compiled after its first visit."""
    context = browser.new_context(reduced_motion="reduce")
    context.set_default_timeout(60_000)
    return context


@pytest.fixture
def page(context):
    """A new visitor. An uncaught error in the page fails the test, and so does a request to another host."""
    page, errors = context.pages[0] if context.pages else context.new_page(), []
    is_ours = re.compile(r"https?://(127\.0\.0\.1|localhost)[:/]|data:|blob:|file:").match
    origins = set()

    def on_request(request):
        if not is_ours(request.url):
            errors.append(request.url)
        origins.update(re.findall(r"^http://[^/]+", request.url))

    def on_error(error):
        errors.append(error.stack)

    page.on("request", on_request)
    page.on("pageerror", on_error)
    page.set_viewport_size({"width": 1440, "height": 900})
    yield page
    page.remove_listener("request", on_request)
    page.remove_listener("pageerror", on_error)
    context.set_offline(False)
    context.clear_cookies()
    if not page.is_closed():
        page.unroute_all()
        page.route("**/forget", lambda route: route.fulfill(body=""))
        for origin in origins:
            page.goto(f"{origin}/forget")
            page.evaluate("sessionStorage.clear(); localStorage.clear()")
        page.unroute_all()
    assert not errors


@pytest.fixture(scope="module")
def network(context):
    """The page gets `network`, which a test can tell to fail or to hold its answers."""
    context.add_init_script(path=Path(__file__).with_name("network.js"))
