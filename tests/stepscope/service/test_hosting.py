"""What a Space's hardware and storage mean for the app."""

import os
import shutil

import pytest

from engines.runtimes.llama.runtime import gpu_of
from stepscope.service import Service, Settings, hosting
from tests.support.helpers import DEMO, ask
from tests.support.hub_standin import HubStandin


@pytest.mark.parametrize(
    ("info", "name"), [("MTL : EMBED_LIBRARY = 1 | CPU :", "metal"), ("CUDA : ARCHS = 750", "cuda")]
)
def test_a_gpu_is_called_by_its_name(info, name):
    assert gpu_of(info) == name


@pytest.mark.long
def test_a_download_outlasts_a_restart_that_keeps_only_the_buckets_plain_files(tmp_path, monkeypatch):
    files = [*DEMO.glob("pretrain/checkpoint-3000/*"), *DEMO.glob("pretrain/tokenizer*")]
    variables = {"SPACE_ID": "a/b", "STEPSCOPE_HOME": tmp_path / "data", "HF_HUB_CACHE": tmp_path / "wiped"}

    def start_and_ask():
        hosting.keep_downloads()
        with Service(Settings(("hf://a/model",), threads=1)) as service:
            return ask(service, service.entries[0].id).wait()[0].token_ids

    with HubStandin() as hub:
        hub.add("a/model", {path.name: path.read_bytes() for path in files})
        monkeypatch.setattr(
            os, "environ", os.environ | {k: str(v) for k, v in variables.items()} | {"HF_ENDPOINT": hub.url}
        )
        first = start_and_ask()
        shutil.rmtree(tmp_path / "wiped", ignore_errors=True)
        for link in [path for path in tmp_path.rglob("*") if path.is_symlink()]:
            link.unlink()
        hub.requests.clear()
        assert start_and_ask() == first != []
        assert not [seen for seen in hub.requests if "safetensors" in seen.path]
