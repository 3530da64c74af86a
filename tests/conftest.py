import os
import re
import shutil

import pytest
from hypothesis import settings

from scripts import llama_tools
from scripts.launching import ROOT, App

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"browser", "hub_model", "demo_app"} & set(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def isolated_home(tmp_path_factory):
    """Keep the tests out of the user's own Stepscope folder and settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("STEPSCOPE_")] + ["MODELS_DIR"]:
            patch.delenv(name, raising=False)
        patch.setenv("STEPSCOPE_HOME", str(tmp_path_factory.mktemp("home")))
        # The check imports transformers for each model; its own tests turn it on.
        patch.setenv("STEPSCOPE_CHECK", "0")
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
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=quiet)


@pytest.fixture
def page(browser):
    """A new visitor. An uncaught error in the page fails the test, and so does a request to another host."""
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    context.set_default_timeout(60_000)
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error.stack))
    is_ours = re.compile(r"https?://(127\.0\.0\.1|localhost)[:/]|data:|blob:|file:").match
    page.on("request", lambda request: is_ours(request.url) or errors.append(request.url))
    yield page
    context.close()
    assert not errors
