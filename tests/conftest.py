import gc
import os
import re
import shutil
from collections import Counter

import pytest
from hypothesis import settings

from scripts import llama_tools
from scripts.launching import ROOT, App

BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")  # the quickest first

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # with torch and Gradio imported, each full collection takes half a second


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"browser", "hub_model", "demo_app", "site"} & set(item.fixturenames):
            item.add_marker("slow")
    # The slow files go first, so that neither core waits for the other at the end.
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: (-slow[item.path], item.path))


@pytest.fixture(scope="session", autouse=True)
def isolated_home(tmp_path_factory):
    """Keep the tests out of the user's own Stepscope folder and settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("STEPSCOPE_")] + ["MODELS_DIR"]:
            patch.delenv(name, raising=False)
        patch.setenv("STEPSCOPE_HOME", str(tmp_path_factory.mktemp("home")))
        # The check imports transformers for each model; its own tests turn it on.
        patch.setenv("STEPSCOPE_CHECK", "0")
        patch.setenv("STEPSCOPE_REVIEW", "0")
        patch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
        yield


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the reference files in ../shared are absent")
    return folder


@pytest.fixture(scope="session")
def hub_model():
    """The local folder of a real Hub model, by name."""
    return llama_tools.hub_folder


@pytest.fixture(scope="session")
def demo_app(isolated_home, tmp_path_factory):
    """One real server on the shipped registry, for every test that leaves it as it found it."""
    with App(env={"STEPSCOPE_HOME": tmp_path_factory.mktemp("demo-home")}) as app:
        yield app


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
