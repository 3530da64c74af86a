import textwrap

import pytest

from engines.io import http
from stepscope.catalog import Catalog, load_registry
from tests.support.hub_standin import HubStandin


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """An empty Hub on loopback, an empty cache, no token, and retries that hardly wait."""
    with HubStandin() as standin:
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "no-token"))
        monkeypatch.setenv("HF_ENDPOINT", standin.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(http, "FIRST_WAIT", 0.001)
        yield standin


@pytest.fixture
def registry(tmp_path):
    """Read a registry, given without its first line."""

    def read(text):
        path = tmp_path / "registry.yaml"
        path.write_text("version: 1\n" + textwrap.dedent(text).lstrip("\n"), "utf-8")
        return load_registry(path)

    return read


@pytest.fixture
def catalog(tmp_path, registry):
    """Open a catalog on sources, a registry's text, or both. Each call is a restart of the app."""
    opened = []

    def open_catalog(*sources, yaml=None, **settings):
        stated = registry(yaml) if yaml else None
        opened.append(Catalog(stated, list(map(str, sources)), home=tmp_path / "home", **settings))
        return opened[-1]

    yield open_catalog
    for one in opened:
        one.close()
