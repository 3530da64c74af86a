import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def isolated_home(tmp_path_factory):
    """Keep the tests out of the user's own Stepscope folder and settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("STEPSCOPE_")] + ["MODELS_DIR"]:
            patch.delenv(name, raising=False)
        patch.setenv("STEPSCOPE_HOME", str(tmp_path_factory.mktemp("home")))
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
    """The local folder of a real Hub model, downloaded once into the usual cache."""
    from huggingface_hub import snapshot_download

    def folder(repo):
        return Path(
            snapshot_download(repo, allow_patterns=["*.json", "*.txt", "*.safetensors"], ignore_patterns="*/*")
        )

    return folder
