"""Attribute paths: what they can reach, and what is refused."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from engines.errors import ModelError
from engines.runtimes.torch.probes import MAX_PROBES, Probes


def network():
    controller = torch.nn.Module()
    controller.levels = [1, 2, 4, 8]
    controller.register_buffer("index", torch.tensor([2]))
    controller.register_buffer("error", torch.tensor(0.25))
    controller.stats = {"mean": np.float32(1.5), "a b": "text", 3: True, "bad": float("nan"), "items": 7}
    model = torch.nn.Module()
    model.model = torch.nn.Module()
    model.model.controller = controller
    model.layers = torch.nn.ModuleList(torch.nn.Linear(n, 100) for n in (3, 5))
    model.grid = torch.arange(6).view(2, 3)
    model.config = SimpleNamespace(last=-1, plain=[SimpleNamespace(depth=9)])
    return model


def reading(path, model=None):
    probes = Probes([("gauge", path)], model or network())
    probes.check()
    probes.read(0)
    return probes.probes(0)["gauge"]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("model.controller.error", 0.25),
        ("model.model.controller.error", 0.25),
        ("model.config.last", -1),
        ("model.controller.levels[index]", 4),
        ("model.controller.levels[ model.controller.index ]", 4),
        ("model.controller.levels[config.last]", 8),
        ("model.controller.levels[levels[0]]", 2),
        ("model.controller.levels[-2]", 4),
        ("model.controller.levels", [1, 2, 4, 8]),
        ("model.controller.stats.mean", 1.5),
        ("model.controller.stats.items", 7),
        ("model.controller.stats['a b']", "text"),
        ('model.controller.stats["bad"]', None),
        ("model.controller.stats[3]", True),
        ("layers.1.in_features", 5),
        ("layers[0].weight.shape[1]", 3),
        ("config.plain.0.depth", 9),
        ("grid[1][2]", 5),
        ("grid[1]", [3, 4, 5]),
    ],
)
def test_readings(path, value):
    found = reading(path)
    assert (found, type(found)) == (value, type(value))


def test_model_may_name_a_module_that_has_no_inner_one():
    assert reading("model.controller.levels[index]", network().model) == 4


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("model.controler.error", "has no controler.*did you mean controller"),
        ("model.controller.zzz", "it has index, error, levels, stats"),
        ("model.controller.levels[9]", "out of range"),
        ("model.controller.stats['x']", "no key 'x'"),
        ("model.controller", "leads to a Module"),
        ("model.controller.error.item", "leads to a builtin"),
        ("layers[0].weight", "300 values.*add an index"),
        ("model.controller.error.item()", r"'\(' has no place"),
        ("grid[0] + 1", r"'\+' has no place"),
        ("grid[0:1]", "an index must be"),
        ("grid[", "ends where a name is due"),
        ("", "ends where a name is due"),
        ("forward.__globals__", "Python's own"),
        ("a" * 201, "over 200 characters"),
    ],
)
def test_a_wrong_path_is_named(path, message):
    with pytest.raises(ModelError, match=rf"The probe gauge \(.*{message}"):
        reading(path)


@given(st.lists(st.sampled_from(["grid", "model", "config", "last", ".", "[", "]", "0", "-", "'", "(", " "])))
def test_any_path_is_read_or_refused(parts):
    try:
        assert isinstance(reading("".join(parts)), int | list)
    except ModelError as error:
        assert str(error).endswith("Correct its path under `probes`.")


def test_a_reading_that_fails_later_is_not_available():
    model = network()
    probes = Probes([("rank", "model.controller.levels[index]"), ("error", "model.controller.error")], model)
    probes.read(0)
    model.model.controller.index.fill_(9)
    probes.read(1)
    assert [probes.probes(slot)["rank"] for slot in (0, 1)] == [4, None]
    assert probes.gauges() == {"probes": {"rank": None, "error": 0.25}}


def test_their_number_is_limited():
    with pytest.raises(ModelError, match=f"may have {MAX_PROBES}"):
        Probes([(f"p{n}", "grid") for n in range(MAX_PROBES + 1)], network())
