"""A transformers cache for many sequences, each in one row of every layer's tensors.

A cell's index is its position, so rows of different lengths need no padding. Before a pass its rows are moved next
to each other, and the model then works on views: nothing is copied from one token to the next. Any row can be
dropped, since its ids can be run again.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

_CELLS = 32  # rows grow by whole multiples of this
_KEYS = ("DynamicLayer", "DynamicSlidingWindowLayer")  # a window is left to the mask, so that it can rewind
_STATES = ("conv_states", "recurrent_states")


class UnknownCache(Exception):
    """The model keeps something that cannot be laid out in rows."""


@dataclass
class _Pass:
    """Where the pass in progress reads and writes."""

    rows: slice
    row_numbers: Tensor  # (rows, 1)
    positions: Tensor  # (rows, tokens)
    length: int  # of the longest row, afterwards


class _KeyLayer(DynamicLayer):
    """One layer's keys and values, as (rows, heads, cells, head width)."""

    now: _Pass

    def __init__(self, filled: Any, device: str) -> None:
        super().__init__()
        self.is_sliding, self.is_initialized = filled.is_sliding, True
        self.stores = [
            x.new_zeros(0, x.shape[1], 0, x.shape[3], device=device) for x in (filled.keys, filled.values)
        ]

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Any, Any]:
        now = self.now
        for store, new in zip(self.stores, (keys, values), strict=True):
            store[now.row_numbers, :, now.positions] = new.transpose(1, 2)
        keys, values = (store[now.rows, :, : now.length] for store in self.stores)
        return keys, values

    def get_seq_length(self) -> int:
        return 0  # each row has its own, which the model is given as positions

    def get_mask_sizes(self, *_: Any) -> tuple[int, int]:
        return self.now.length, 0


class _StateLayer:
    """The rows of a recurrent layer, whose own class is kept: it updates in place whatever it is shown."""

    def __init__(self, filled: Any, device: str) -> None:
        self._places: list[tuple[dict[Any, Any], Any]] = []  # a dict and a key for each state
        for name in _STATES:
            held = getattr(filled, name)
            places = [(held, key) for key in held] if isinstance(held, dict) else [(vars(filled), name)]
            self._places += [(holder, key) for holder, key in places if holder[key] is not None]
        self.stores = [
            holder[key].new_zeros(0, *holder[key].shape[1:], device=device) for holder, key in self._places
        ]

    def show(self, rows: slice | None) -> None:
        for (holder, key), store in zip(self._places, self.stores, strict=True):
            holder[key] = None if rows is None else store[rows]


class RowCache:
    def __init__(self, filled: Any, device: str, spare_rows: int) -> None:
        """Take over the cache that the model has filled for one text, which shows every layer's shapes.

        Finished sequences are kept for reuse for as long as there are no more than `spare_rows` rows.
        """
        self.cache = filled
        self._device = device
        self._spare_rows = spare_rows
        self._keys: list[_KeyLayer] = []
        self._states: list[_StateLayer] = []
        for index, layer in enumerate(filled.layers):
            kind = type(layer).__name__
            if kind == "LinearAttentionLayer":
                self._states.append(_StateLayer(layer, device))
            elif kind in _KEYS and layer.is_initialized:
                filled.layers[index] = _KeyLayer(layer, device)
                self._keys.append(filled.layers[index])
            elif kind not in (*_KEYS, "DummyLayer"):
                raise UnknownCache(kind)
        self.is_recurrent = bool(self._states)
        keys, states = (
            [x for layer in layers for x in layer.stores] for layers in (self._keys, self._states)
        )
        self._cell_bytes = sum(x.shape[1] * x.shape[3] * x.element_size() for x in keys)
        self._state_bytes = sum(math.prod(x.shape[1:]) * x.element_size() for x in states)
        self.cells = 0
        self.lengths: dict[int, int] = {}  # of each slot that has a row, the least recently used first
        self._owners: list[int | None] = []  # the slot in each row
        self._live: set[int] = set()  # slots whose requests have not ended

    @property
    def rows(self) -> int:
        return len(self._owners)

    def row_bytes(self, length: int) -> int:
        return self._state_bytes + _rounded(length) * self._cell_bytes

    def forget(self, slot: int) -> None:
        if self.lengths.pop(slot, None) is not None:
            self._owners[self._owners.index(slot)] = None

    @property
    def is_idle(self) -> bool:
        return not self._live

    def release(self, slot: int) -> None:
        """Let a slot's row be taken for another."""
        self._live.discard(slot)

    def clear(self) -> None:
        """Drop every row. It allocates nothing, and so also mends a cache that ran out of memory in a move."""
        self.lengths, self._owners, self.cells = {}, [], 0
        for state in self._states:
            state.show(None)
        for layer in self._layers():
            layer.stores = [x.new_zeros(self._shape(layer, x, 0, 0)) for x in layer.stores]

    def reserve(self, slots: Collection[int], length: int, budget: int, extra: int) -> None:
        """Make room for these slots to hold `length` ids each, in `budget` bytes, where a row costs `extra` more."""
        self._live.update(slots)
        others = [slot for slot in self.lengths if slot not in slots]
        wanted = len(slots) + sum(slot in self._live for slot in others)
        wanted = max(wanted, min(len(slots) + len(others), self._spare_rows))

        def most_rows(cells: int) -> int:
            return max(len(slots), budget // (self.row_bytes(cells) + extra))

        cells = max(self.cells, _rounded(length))
        if wanted * (self.row_bytes(cells) + extra) > budget:  # a long text that has ended left them wide
            held = (self.lengths[slot] for slot in others if slot in self._live)
            cells = _rounded(max([length, *held]))
        rows = self.rows if wanted <= self.rows else max(wanted, self.rows * 5 // 4)
        rows = min(rows, most_rows(cells))
        for slot in others:
            if self.lengths[slot] > cells:
                self.forget(slot)
        first_to_go = sorted((slot for slot in others if slot in self.lengths), key=self._live.__contains__)
        for slot in first_to_go[: max(0, len(first_to_go) + len(slots) - rows)]:
            self.forget(slot)
        if (rows, cells) != (self.rows, self.cells):
            self._reshape(rows, cells)

    def fork(self, source: int, targets: Sequence[int]) -> None:
        """Give each target a copy of what the source holds."""
        for slot in targets:
            self.forget(slot)
        free = [row for row, owner in enumerate(self._owners) if owner is None][: len(targets)]
        self._move(dict.fromkeys(free, self._owners.index(source)))
        for row, slot in zip(free, targets, strict=True):
            self._owners[row], self.lengths[slot] = slot, self.lengths[source]

    def gather(self, slots: Collection[int]) -> list[int]:
        """Put these slots in neighbouring rows, with as few moves as may be, and list them in their rows' order."""
        count, owners = len(slots), self._owners
        costs = [0, *accumulate(0 if owner in slots else 1 + int(owner is not None) for owner in owners)]
        first = min(range(self.rows - count + 1), key=lambda row: costs[row + count] - costs[row])
        window = range(first, first + count)
        row_of = {owner: row for row, owner in enumerate(owners) if owner is not None}
        arriving = [slot for slot in slots if row_of.get(slot, -1) not in window]
        places = [row for row in window if owners[row] not in slots]
        vacant = [row for row, owner in enumerate(owners) if row not in window and owner in (None, *arriving)]
        moves, empty = {}, []
        after = [None if owner in arriving else owner for owner in owners]
        for row, slot in zip(places, arriving, strict=True):
            if owners[row] is not None:
                elsewhere = vacant.pop()
                moves[elsewhere], after[elsewhere] = row, owners[row]
            if slot in row_of:
                moves[row] = row_of[slot]
            else:
                empty.append(row)
            after[row] = slot
        self._move(moves)
        self._zero(empty)
        self._owners = after
        for slot in slots:
            self.lengths[slot] = self.lengths.pop(slot, 0)
        return [slot for slot in after[first : first + count] if slot is not None]

    def aim(self, first_slot: int, positions: Tensor, length: int) -> None:
        """Point every layer at the gathered rows, for a pass that writes these positions."""
        first = self._owners.index(first_slot)
        rows = slice(first, first + len(positions))
        now = _Pass(
            rows, torch.arange(rows.start, rows.stop, device=self._device)[:, None], positions, length
        )
        for layer in self._keys:
            layer.now = now
        for state in self._states:
            state.show(rows)

    def _layers(self) -> Iterator[_KeyLayer | _StateLayer]:
        yield from self._keys
        yield from self._states

    def _shape(self, layer: object, store: Tensor, rows: int, cells: int) -> tuple[int, ...]:
        if isinstance(layer, _KeyLayer):
            return rows, store.shape[1], cells, store.shape[3]
        return rows, *store.shape[1:]

    def _index(self, rows: Collection[int]) -> Tensor:
        return torch.tensor(list(rows), dtype=torch.long, device=self._device)

    def _move(self, sources: Mapping[int, int]) -> None:
        """Fill each row from its source, all at once."""
        if sources:
            to, of = self._index(sources.keys()), self._index(sources.values())
            for layer in self._layers():
                for store in layer.stores:
                    store[to] = store.index_select(0, of)

    def _zero(self, rows: Sequence[int]) -> None:
        """Empty these rows. A state starts at zero, and a masked cell must not be another model's NaN."""
        if rows:
            index = self._index(rows)
            for layer in self._layers():
                for store in layer.stores:
                    store.index_fill_(0, index, 0)

    def _reshape(self, rows: int, cells: int) -> None:
        """Replace the tensors one at a time, so that the old and the new are never both held whole."""
        kept = [row for row, owner in enumerate(self._owners) if owner is not None]
        index, shared = self._index(kept), min(cells, self.cells)
        for state in self._states:
            state.show(None)
        for layer in self._layers():
            for place, old in enumerate(layer.stores):
                layer.stores[place] = new = old.new_zeros(self._shape(layer, old, rows, cells))
                if isinstance(layer, _KeyLayer):
                    new[: len(kept), :, :shared] = old[:, :, :shared].index_select(0, index)
                else:
                    new[: len(kept)] = old.index_select(0, index)
        self._owners = [*(self._owners[row] for row in kept), *[None] * (rows - len(kept))]
        self.cells = cells


def _rounded(length: int) -> int:
    return -(-length // _CELLS) * _CELLS
