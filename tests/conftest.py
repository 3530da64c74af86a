import functools
import gc
import importlib
import os
import sys
from collections import Counter
from contextlib import ExitStack

import httpx._transports.default
import pytest
from hypothesis import settings

from scripts import launching, llama_tools
from scripts.launching import ROOT
from stepscope.pool.process import worker
from stepscope.service import Service, Settings
from tests.engines.experts.small import DESIGN
from tests.support import forking, generated_moe
from tests.support.forks import Forks
from tests.support.scheduling import lengthen_time_slices

pytest_plugins = ["tests.support.lora_run", "tests.support.servers"]

SLOW_FIXTURES = {"hub_model", "demo_app", "lab_app", "site"}

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")
# As PEFT imports it, bitsandbytes asks the Hub for a kernel on some CPUs. Workers are offline, and so is this.
os.environ["LOCAL_KERNELS"] = f"kernels-community/quantization-bitsandbytes={os.devnull}"
lengthen_time_slices()
gc.set_threshold(100_000)  # with torch and Gradio imported, each full collection takes half a second
# httpx would read every certificate again for each client, which is for each of gradio_client's calls.
httpx._transports.default.create_ssl_context = functools.cache(httpx._transports.default.create_ssl_context)


def pytest_collectstart():
    """Import Gradio in the app's own quick way, before a test does it in the slow one."""
    importlib.import_module("stepscope.gradio_import")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if is_in_browser(item) or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker("slow")
    # The slow files go first, so that no core waits for another at the end. The browser's stay together to share it.
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: (not is_in_browser(item), -slow[item.path], item.path))


def pytest_collection_finish():
    gc.freeze()  # all that has been imported stays, so collections need not walk it


def is_in_browser(item):
    return item.path.parent == ROOT / "tests" / "browser"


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
        patch.setenv("STEPSCOPE_EFFORT", "0")
        patch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
        yield


@pytest.fixture(scope="session", autouse=True)
def forks(isolated_home):
    """Fork this process's workers and servers, where their environment allows it."""
    with Forks() as forks, pytest.MonkeyPatch.context() as patch:
        if sys.platform == "linux":  # elsewhere it is not safe to fork after these imports
            patch.setattr(worker, "spawn", forks.start_worker)
            patch.setattr(launching, "spawn_server", forks.start_server)
        yield forks


@pytest.fixture(autouse=True)
def worker_imports(request, forks, monkeypatch):
    if request.node.get_closest_marker("spawned_workers"):
        monkeypatch.setattr(forks, "modules", None)
    elif request.node.get_closest_marker("torch_workers"):
        monkeypatch.setattr(forks, "modules", forking.WITH_TORCH)


@pytest.fixture
def turns_by_hand(monkeypatch):
    """No idle loop runs, so a turn that the test gives a job cannot cross one of the loop's."""
    monkeypatch.setattr("stepscope.service.idle_loop.IdleLoop._loop", lambda _: None)


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    """A home in which nothing is stored yet."""
    monkeypatch.setenv("STEPSCOPE_HOME", str(tmp_path / "home"))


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


@pytest.fixture
def service(monkeypatch):
    """Makes real services, on the shipped registry unless told otherwise. Capitals are variables."""
    with ExitStack() as stack:

        def make(**settings):
            for name in [name for name in settings if name.isupper()]:
                monkeypatch.setenv(f"STEPSCOPE_{name}", str(settings.pop(name)))
            return stack.enter_context(Service(Settings(**settings)))

        yield make


@pytest.fixture(scope="session")
def small_moe(tmp_path_factory):
    return generated_moe.write(DESIGN, tmp_path_factory.mktemp("moe"))
