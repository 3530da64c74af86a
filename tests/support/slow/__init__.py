"""A checkpoint for tests that interrupt a reply.

The demo's toy writes thousands of tokens a second, so even its longest reply may be over before a click lands.
This one needs longer for 1,024 tokens than any test waits, so a reply that ends was ended.
"""

from pathlib import Path

from tests.support.helpers import DEMO


def slow_entry(name, step=3000):
    """For a registry."""
    return {
        "id": name,
        "source": str(DEMO / f"pretrain/checkpoint-{step}/model.safetensors"),
        "loader": f"{Path(__file__).with_name('slow_model.py')}:load",
        "tokenizer": str(DEMO / "pretrain"),
    }
