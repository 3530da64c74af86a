import pytest

from engines.io import http
from engines.spec import ModelSpec
from tests.engines.experts.small import DESIGN, MORE, PROMPT
from tests.support import generated_moe
from tests.support.range_server import RangeServer
from tests.support.running_moe import loaded, logits_of


@pytest.fixture(scope="session")
def expected(small_moe):
    """The logits of the fully loaded model."""
    with loaded(ModelSpec(small_moe)) as batcher:
        return logits_of(batcher, PROMPT, MORE)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http, "FIRST_WAIT", 0.01)
    with RangeServer(generated_moe.shards(DESIGN)) as serving:
        yield serving
