"""Sampling and scoring in torch, against the same in numpy, which llama.cpp's replies use."""

import os
import random

import numpy as np
import pytest
import torch

from engines.events import Sampling
from engines.generation import device_readout, sampling
from engines.generation.device_readout import DeviceReadout
from engines.generation.readout import Draw, HostReadout

DEVICE = os.environ.get("STEPSCOPE_TEST_DEVICE", "cpu")


class Roomy:
    def with_room(self, work):
        return work()


OURS, HOST = DeviceReadout(Roomy()), HostReadout(None)


def random_draws(size, count):
    chance, values = random.Random(size), np.random.default_rng(size)
    for _ in range(count):
        settings = Sampling(
            temperature=chance.choice([0, 0.3, 0.8, 2]),
            top_k=chance.choice([0, 1, 5, 50]),
            top_p=chance.choice([1, 1, 0.9, 0.2]),
            seed=chance.choice([0, 7, -3, 2**63 + 5]),
        )
        written = chance.choices(range(size), k=chance.randrange(6))
        if chance.random() < 0.3:
            steering = {"repetition_penalty": 1.7, "frequency_penalty": -3, "presence_penalty": -2}
            settings = Sampling(**vars(settings) | steering | {"logit_bias": ((4, 6.0),)})
        logits, other = values.normal(0, 2, (2, size)).astype(np.float32)
        before = sampling.log_softmax(logits + other / 4) if chance.random() < 0.3 else None
        forced, alternatives = chance.choice([None] * 9 + [3]), chance.choice([None, 0, 3])
        yield Draw(logits, settings, [1, 2], written, forced, alternatives, before, 3.0, wants_margin=True)


def on_device(draw, device=DEVICE):
    return draw._replace(logits=torch.from_numpy(draw.logits).to(device))


@pytest.mark.long
@pytest.mark.parametrize("size", [70, 8001])
def test_every_setting_draws_the_token_that_numpy_does(size):
    draws = list(random_draws(size, 200))
    picks = zip(draws, OURS.draw([on_device(draw) for draw in draws]), HOST.draw(draws), strict=True)
    for draw, ours, wanted in picks:
        assert ours.id == wanted.id
        assert ours.margin == pytest.approx(wanted.margin, abs=1e-5)
        if draw.alternatives is not None:
            assert ours.logprob == pytest.approx(wanted.logprob, abs=1e-4)
            assert dict(ours.likeliest) == pytest.approx(dict(wanted.likeliest), abs=1e-4)


def test_the_noise_is_numpys_to_float32s_precision():
    ids = np.arange(200_000)
    stream = torch.tensor([[device_readout._signed(sampling.noise_stream(5, 9))]], device=DEVICE)
    ours = device_readout.gumbel_noise(stream, torch.from_numpy(ids).to(DEVICE)[None])[0].cpu()
    np.testing.assert_allclose(ours, sampling.gumbel_noise(5, 9, ids), atol=1e-5)


def test_a_greedy_tie_goes_to_the_lowest_id_and_a_nan_spoils_only_its_row():
    rows = torch.zeros(3, 9000, dtype=torch.bfloat16, device=DEVICE)
    rows[:, [8999, 40, 700]] = 5
    rows[1, 77], rows[2, 8998] = torch.nan, torch.inf
    sound, *spoilt = OURS.draw([Draw(row, Sampling(temperature=0), [], []) for row in rows])
    assert sound.id == 40
    assert spoilt == [None, None]


def test_scores_are_numpys():
    logits, targets = np.random.default_rng(0).normal(0, 3, (5, 999)).astype(np.float32), [3, 998, 0, 3, 7]
    found = OURS.score(torch.from_numpy(logits).to(DEVICE), targets, 2)
    for ours, wanted in zip(found, HOST.score(logits, targets, 2), strict=True):
        assert ours.logprob == pytest.approx(wanted.logprob, abs=1e-5)
        assert dict(ours.likeliest) == pytest.approx(dict(wanted.likeliest), abs=1e-5)
