"""The Modal app and the Dockerfile, as far as they go with no account and no Docker engine."""

import re
from contextlib import suppress
from pathlib import Path

import httpx
import modal
import pytest

from deploy import modal_app
from scripts.launching import ROOT, free_port
from tests.support.helpers import until

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("ignore:The serve function is executing locally")
def test_modal_accepts_the_app_and_its_function_serves(monkeypatch):
    info = modal_app.serve.info()
    assert info.gpus == [("T4", 1)] and info.volumes["/data"].name == "stepscope-data" and info.web_info
    for name, value in {"APP": ROOT, "PORT": free_port()}.items():
        monkeypatch.setattr(modal_app, name, value)
    monkeypatch.setenv("STEPSCOPE_API_KEY", "key")

    def answer():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{modal_app.PORT}/v1/models").status_code

    process = modal_app.serve.local()
    try:
        assert until(answer) == 401
    finally:
        process.terminate()
        process.wait()


def test_both_images_get_the_code_and_no_environment():
    left_out = modal.FilePatternMatcher(*modal_app.IGNORED)
    docker = modal.FilePatternMatcher(*(ROOT / ".dockerignore").read_text().split())
    copied = [
        name
        for line in re.findall(r"^COPY (?!--)(.*) \S+$", (ROOT / "Dockerfile").read_text(), re.M)
        for name in line.split()
    ]
    assert {"app.py", "registry.yaml", "engines", "stepscope", "assets"} <= set(copied)
    assert all((ROOT / name).exists() and not docker(Path(name)) for name in copied)
    for ignored in (left_out, docker):
        assert not ignored(Path("stepscope/api/login.html")) and not ignored(
            Path("assets/demo/sft_stats.json")
        )
        assert ignored(Path(".venv/pyvenv.cfg")) and ignored(Path(".env"))
