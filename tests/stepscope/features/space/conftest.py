import pytest
from huggingface_hub import constants, get_session

from tests.stepscope.features.space.uploads import UploadStandin


def only_on_loopback(request):
    assert request.url.host == "127.0.0.1", f"{request.url} is not the stand-in"


@pytest.fixture
def hub(monkeypatch):
    """The Hub stand-in, to which this process and its children are logged in."""
    with UploadStandin() as hub:
        # The library read these when it was imported.
        downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        hooks = get_session().event_hooks
        monkeypatch.setitem(hooks, "request", [only_on_loopback, *hooks["request"]])
        for name, value in {"HF_ENDPOINT": hub.url, "HF_TOKEN": hub.token, "HF_HUB_DISABLE_XET": "1"}.items():
            monkeypatch.setenv(name, value)
        yield hub
