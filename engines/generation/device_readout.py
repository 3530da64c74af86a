"""Sample, exaggerate and score in torch, on the device that computed the logits.

The sums are those of `sampling.py`, with the same noise, for all of a step's replies at once. One small table
comes back to the host. Nothing here needs float64, which Apple's GPUs lack.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from engines.generation.readout import Draw, Pick, Rows
from engines.generation.sampling import COLDEST, CUT, FLOOR, GOLDEN, MIXERS, is_steered, noise_stream
from engines.runtimes.base import Chunk, Logits
from engines.spec import SCORED_ROWS

_STRIPES = 32  # a row of logits is first folded into this many, and reduced to each column's maximum
_FEW = 4  # candidates for a greedy token, among which a tie goes to the lowest id, as in `argmax`
_MOST_VALUES = 1 << 22  # logits that are copied or widened at a time on a CPU, so that they stay in its cache


class DeviceRuntime(Protocol):
    def run(self, chunks: Sequence[Chunk]) -> list[Tensor]: ...

    def with_room(self, work: Callable[[], Tensor]) -> Tensor: ...


def _signed(value: int) -> int:
    """Return the int64 that has the bits of this uint64. Sums and products wrap alike in both."""
    return value - 2**64 if value >= 2**63 else value


def _shifted(bits: Tensor, count: int) -> Tensor:
    """Shift right without the sign."""
    return (bits >> count) & (2 ** (64 - count) - 1)


def gumbel_noise(streams: Tensor, ids: Tensor) -> Tensor:
    """Return the noise of each id in (rows, candidates), from each row's stream in (rows, 1)."""
    bits = ids * _signed(GOLDEN) + streams
    bits = (bits ^ _shifted(bits, 30)) * _signed(MIXERS[0])
    bits = (bits ^ _shifted(bits, 27)) * _signed(MIXERS[1])
    draws = _shifted(bits ^ _shifted(bits, 31), 12)
    # The winners are near 1, where float32 is coarse, so those are computed from their distance to it.
    uniform, rest = (draws.float() + 0.5) / 2**52, ((2**52 - draws).float() - 0.5) / 2**52
    return -torch.where(uniform < 0.5, -uniform.log(), -(-rest).log1p()).log()


def top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return each row's `count` largest scores in float32, largest first, and their ids."""
    rows, size = scores.shape
    width = size // _STRIPES
    if width < 4 * count:
        values, ids = scores.topk(min(count, size))
        return values.float(), ids
    # They all lie in the columns with the largest maxima, or past the last whole stripe.
    peaks = scores[:, : width * _STRIPES].unflatten(1, (_STRIPES, width)).amax(dim=1)
    columns = peaks.topk(count, sorted=False).indices
    inside = columns[:, :, None] + width * torch.arange(_STRIPES, device=scores.device)
    past = torch.arange(width * _STRIPES, size, device=scores.device).expand(rows, -1)
    candidates = torch.cat([inside.flatten(1), past], dim=1)
    values, places = scores.gather(1, candidates).float().topk(count)
    return values, candidates.gather(1, places)


def _ids(values: Sequence[int], like: Tensor) -> Tensor:
    return torch.tensor(values, dtype=torch.long, device=like.device)


def _exaggerated(draw: Draw) -> Tensor:
    after = draw.logits.log_softmax(-1, dtype=torch.float32)
    gain = after - torch.as_tensor(draw.before, device=after.device).clamp(min=FLOOR)
    written = _ids(draw.written, after)
    gain[written] = gain[written].clamp(max=0)
    scores: Tensor = after + draw.strength * gain
    return scores.masked_fill(after < after.max() - CUT, -math.inf)


def _steered(draw: Draw) -> Tensor:
    """Return one reply's scores, after its exaggeration, penalties and bias."""
    sampling = draw.sampling
    scores = draw.logits.to(torch.float32, copy=True) if draw.before is None else _exaggerated(draw)
    if sampling.repetition_penalty != 1:
        seen, penalty = _ids([*draw.prompt, *draw.written], scores), sampling.repetition_penalty
        scores[seen] = torch.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
    added: dict[int, float] = defaultdict(float)
    for token_id in draw.written:
        added[token_id] -= sampling.frequency_penalty
    for token_id in added:
        added[token_id] -= sampling.presence_penalty
    for token_id, bias in sampling.logit_bias:
        added[token_id] += bias
    scores[_ids(list(added), scores)] += torch.tensor(list(added.values()), device=scores.device)
    return scores


def _candidates(draw: Draw) -> int:
    """Count the tokens among which a reply chooses."""
    if draw.sampling.temperature < COLDEST:
        return _FEW
    return draw.sampling.top_k or len(draw.logits)


def _chosen(values: Tensor, ids: Tensor, draws: Sequence[Draw]) -> Tensor:
    """Choose a token in each row of candidates, which come best first. The result is (rows, 1)."""
    whole = [
        (
            _signed(noise_stream(draw.sampling.seed, len(draw.written))),
            _candidates(draw),
            -1 if draw.forced is None else draw.forced,
        )
        for draw in draws
    ]
    streams, top_k, forced = torch.tensor(whole, device=ids.device).split(1, dim=1)
    real = [(float(draw.sampling.temperature), float(draw.sampling.top_p)) for draw in draws]
    temperature, top_p = torch.tensor(real, device=ids.device).split(1, dim=1)

    ranks = torch.arange(ids.shape[1], device=ids.device)
    scores = (values - values[:, :1]) / temperature.clamp(min=COLDEST)
    scores = scores.masked_fill(ranks >= top_k, -math.inf)
    chances = scores.exp()
    mass = chances.cumsum(dim=1)
    is_outside = (mass - chances >= top_p * mass[:, -1:]) & (top_p < 1) & (ranks > 0)
    sampled = (scores + gumbel_noise(streams, ids)).masked_fill(is_outside, -math.inf)
    greedy = (-ids.float()).masked_fill(values < values[:, :1], -math.inf)
    places = torch.where(temperature < COLDEST, greedy, sampled).argmax(dim=1, keepdim=True)
    return torch.where(forced < 0, ids.gather(1, places), forced)


def measures(logits: Tensor, targets: Tensor, count: int) -> Tensor:
    """Return, for each row, its target's log-probability, then the likeliest ids, then their log-probabilities."""
    logprobs = logits.log_softmax(-1, dtype=torch.float32)
    columns = [logprobs.gather(1, targets)]
    if count:
        values, ids = top(logprobs, count)
        columns += [ids.float(), values]  # float32 holds every id below 16 million
    return torch.cat(columns, dim=1)


def drawn(draws: Sequence[Draw]) -> Tensor:
    """Return a row for each draw: its token, its best score, its margin, and its `measures` if any is asked for."""
    logits = torch.stack([draw.logits for draw in draws])
    count = max(2, *map(_candidates, draws))
    if any(_is_changed(draw) for draw in draws):
        scores = [_steered(draw) if _is_changed(draw) else draw.logits.float() for draw in draws]
        values, ids = top(torch.stack(scores), count)
        own, _ = top(logits, 2)
    else:
        values, ids = top(logits, count)
        own = values
    tokens = _chosen(values, ids, draws)
    columns = [tokens.float(), values[:, :1], own[:, :1] - own[:, 1:2]]
    asked = [draw.alternatives for draw in draws if draw.alternatives is not None]
    if asked:
        columns.append(measures(logits, tokens, max(asked)))
    return torch.cat(columns, dim=1)


def _is_changed(draw: Draw) -> bool:
    return draw.before is not None or is_steered(draw.sampling)


def _pick(token_id: int, measured: Sequence[float], alternatives: int, margin: float = 0.0) -> Pick:
    logprob, *rest = measured or [0.0]
    half = len(rest) // 2
    likeliest = tuple(zip(map(int, rest[:half]), rest[half:], strict=True))
    return Pick(token_id, logprob, likeliest[:alternatives], margin)


def _rows_at_once(row: Tensor) -> int:
    return max(1, (_MOST_VALUES if row.is_cpu else 16 * _MOST_VALUES) // len(row))


class DeviceReadout:
    most_rows = SCORED_ROWS

    def __init__(self, runtime: DeviceRuntime) -> None:
        self._runtime = runtime

    def run(self, chunks: Sequence[Chunk]) -> Sequence[Tensor]:
        return self._runtime.run(chunks)

    @torch.inference_mode()
    def draw(self, draws: Sequence[Draw]) -> list[Pick | None]:
        alike: dict[tuple[int, bool], list[int]] = defaultdict(list)
        for index, draw in enumerate(draws):  # one reply with no `top_k` should not have all rows sorted
            alike[len(draw.logits), _candidates(draw) > 256].append(index)
        picks: list[Pick | None] = [None] * len(draws)
        for (_, is_wide), indexes in alike.items():
            most = 1 if is_wide else _rows_at_once(draws[indexes[0]].logits)
            for start in range(0, len(indexes), most):
                part = indexes[start : start + most]
                table = self._runtime.with_room(partial(drawn, [draws[index] for index in part])).tolist()
                for index, (token, best, margin, *measured) in zip(part, table, strict=True):
                    if math.isfinite(best):
                        picks[index] = _pick(int(token), measured, draws[index].alternatives or 0, margin)
        return picks

    @torch.inference_mode()
    def score(self, logits: Tensor, targets: Sequence[int], alternatives: int) -> list[Pick]:
        most = _rows_at_once(logits[0])
        parts = zip(logits.split(most), _ids(targets, logits)[:, None].split(most), strict=True)
        measured = [self._runtime.with_room(partial(measures, *part, alternatives)) for part in parts]
        table = torch.cat(measured).tolist()
        return [_pick(target, row, alternatives) for target, row in zip(targets, table, strict=True)]

    def logprobs(self, logits: Tensor) -> Rows:
        return self._runtime.with_room(lambda: logits.log_softmax(-1, dtype=torch.float32))

    def to_host(self, rows: Tensor) -> Logits:
        return rows.float().cpu().numpy()
