"""A model that does not fit is refused with the ways out that would work, and with no others."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from engines import memory_estimate
from engines.spec import Facts, ModelSpec
from stepscope.pool.loading import refusals
from stepscope.pool.scheduling.pool import Caps, Pool

ENTRY = SimpleNamespace(label="Big", expert_cache=None)
FACTS = Facts("transformers", parameters=4 * 10**9, context=4096, kv_values_per_token=250_000)
ON_LLAMA = ModelSpec(Path("big"), runtime="llama.cpp", precision="float16", slots=1, device="cpu")


@pytest.mark.parametrize(
    ("spec", "gigabytes", "ways"),
    [
        (ON_LLAMA, 8.5, "use `--option context=512`, use `--precision q8`, "),
        (ON_LLAMA, 6, "use `--precision q8`, "),
        (ON_LLAMA, 3, ""),
        (replace(ON_LLAMA, runtime="torch", precision="bfloat16"), 6, ""),
        (replace(ON_LLAMA, runtime=None, precision="float32"), 13, "use `--precision float16`, "),
    ],
)
def test_the_ways_out(spec, gigabytes, ways):
    pool = Pool(Caps(1, round(gigabytes * 1e9), 1), lambda _: None)
    message = str(refusals.too_large(pool, ENTRY, spec, FACTS))
    assert f"it needs about {memory_estimate.estimate(spec, FACTS) / 1e9:.3g} GB" in message
    assert message.endswith(f"The owner can raise `ram`, {ways}or offer a smaller copy.")
