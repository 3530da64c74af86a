"""Run many sequences of a transformers model in one pass, through its own forward and its own masks.

Nothing here knows a family. A pass is a rectangle of rows, each with its own positions and its own adapter. A
model is run this way if a trial shows that it gives the logits of a plain pass; see `try_batched`.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from os.path import commonprefix
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS

from engines.runtimes.base import Chunk
from engines.runtimes.torch import memory
from engines.runtimes.torch.lora_stack import LoraStack
from engines.runtimes.torch.model import Model, Setup
from engines.runtimes.torch.row_cache import RowCache
from engines.runtimes.torch.transformers_model import cache_keyword

SHARED = 3  # ids that prompts must have in common, for those to be computed once
_PANES = 4  # rows that have room for a full context, whatever else a row costs
_FEWEST = 16  # tokens to which a pass may shrink
_FEW = 2  # tokens in a pass, up to which torch's own bfloat16 products are faster on a CPU than oneDNN's
_SCAN = 64  # tokens to which a recurrent layer pads a row that has more than one


class _Job(NamedTuple):
    slot: int
    text: list[int]  # all that the slot is to hold
    rows: int  # of logits


@contextmanager
def _masks_at(positions: Tensor, implementation: str) -> Iterator[None]:
    """Have transformers build each of the model's masks for these (rows, tokens), and not for one run of positions."""
    usual = ALL_MASK_ATTENTION_FUNCTIONS[implementation]

    def build(*, mask_function: Callable[..., Tensor], **options: Any) -> Any:
        def sees(row: Tensor, head: Tensor, token: Tensor, cell: Tensor) -> Tensor:
            return mask_function(row, head, positions[row, token], cell)

        return usual(mask_function=sees, **options | {"allow_is_causal_skip": False})

    ALL_MASK_ATTENTION_FUNCTIONS[implementation] = build
    try:
        yield
    finally:
        del ALL_MASK_ATTENTION_FUNCTIONS[implementation]


@contextmanager
def _products_for(tokens: int) -> Iterator[None]:
    """Choose the CPU's code for a pass's matrix products. oneDNN is much the faster, except for very few rows."""
    before = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = before and tokens > _FEW  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = before


class BatchedModel(Model):
    def __init__(self, module: Any, setup: Setup, stack: LoraStack, filled: Any, vocabulary: int) -> None:
        """`filled` is the cache that the module made for one text."""
        self.module = module
        self.cache = RowCache(filled, setup.device, setup.slots)
        self._setup = setup
        self._stack = stack
        self._keyword = cache_keyword(module)
        self._logit_bytes = 4 * vocabulary  # of a row, with the copy that a cap on logits makes
        self._tried_bytes = self._tried_tokens = 0  # in the latest step
        self._measure_room()

    def _measure_room(self) -> None:
        setup = self._setup
        # The pool has counted full contexts of keys for all the slots. Here that pays for more, shorter rows.
        keys = self.cache.row_bytes(setup.context) - self.cache.row_bytes(0)
        planned = max(setup.slots * keys, min(setup.slots, _PANES) * self._row_bytes(setup.context))
        self._budget = memory.cache_budget(setup.device, planned)
        # A CPU gains nothing from more tokens in a pass, and their activations take memory.
        self._pass_tokens = 1024 if setup.device == "cpu" else 8192

    def _row_bytes(self, length: int) -> int:
        return self.cache.row_bytes(length) + self._logit_bytes

    def capacity(self, longest: int) -> int:
        return max(1, self._budget // self._row_bytes(longest))

    def shrink(self) -> bool:
        could = self.capacity(1) > 1 or self._pass_tokens > _FEWEST
        self._budget = min(self._budget, self._tried_bytes) // 2
        self._pass_tokens = max(_FEWEST, min(self._pass_tokens, self._tried_tokens) // 2)
        self.cache.clear()
        return could

    def release(self, slot: int) -> None:
        self.cache.release(slot)
        if self.cache.is_idle:
            was_large = self.cache.rows > self._setup.slots
            if was_large:
                self.cache.clear()
            if was_large or self._setup.device == "cpu":  # on a GPU it takes too long to do after every reply
                memory.give_back(self._setup.device)
            self._measure_room()

    def rewind(self, slot: int, length: int) -> int:
        held = self.cache.lengths.get(slot, 0)
        if length and held and (held <= length or not self.cache.is_recurrent):
            self.cache.lengths[slot] = min(held, length)
            return self.cache.lengths[slot]
        self.cache.forget(slot)  # a recurrent state cannot go back
        return 0

    def run(self, chunks: Sequence[Chunk], held: Sequence[Sequence[int]]) -> list[Tensor]:
        jobs = [_Job(slot, [*held[slot], *ids], rows) for slot, ids, rows in chunks]
        longest = max(len(job.text) for job in jobs)
        at_once = self.capacity(longest)
        self._tried_tokens = sum(len(chunk.ids) for chunk in chunks)
        logits: dict[int, Tensor] = {}
        for start in range(0, len(jobs), at_once):
            part = jobs[start : start + at_once]
            self._tried_bytes = max(len(part), self.cache.rows) * self._row_bytes(longest)
            self.cache.reserve({job.slot for job in part}, longest, self._budget, self._logit_bytes)
            self._share_starts(part)
            logits |= self._advance(part)
        return [logits[job.slot] for job in jobs]

    def _unread(self, job: _Job) -> int:
        return len(job.text) - self.cache.lengths.get(job.slot, 0)

    def _share_starts(self, jobs: Sequence[_Job]) -> None:
        """Compute once what several prompts on one adapter begin with, such as a system prompt."""
        alike: dict[object, list[_Job]] = defaultdict(list)
        for job in jobs:
            if self._unread(job) - max(job.rows, 1) >= SHARED:
                start = job.text[: len(job.text) - self._unread(job) + SHARED]
                alike[self._stack.of_slot.get(job.slot), tuple(start)].append(job)
        groups = [group for group in alike.values() if len(group) > 1]
        leaders = []
        for group in groups:
            # Each keeps an id of its own to run, and all those whose logits it wants.
            common = commonprefix([job.text[: -max(job.rows, 1)] for job in group])
            leaders.append(_Job(group[0].slot, list(common), 0))
        self._advance(leaders)
        for first, *rest in groups:
            self.cache.fork(first.slot, [job.slot for job in rest])

    def _advance(self, jobs: Sequence[_Job]) -> dict[int, Tensor]:
        """Bring each slot up to its text, and return the logits by slot."""
        most = self._pass_tokens
        for job in jobs:  # what is left of a text that was dropped from the cache may be long
            while self._unread(job) > max(most, job.rows):
                end = len(job.text) - max(self._unread(job) - most, job.rows)
                self._pass([_Job(job.slot, job.text[:end], 0)])
        logits: dict[int, Tensor] = {}
        for group in list(self._rectangles(jobs)):
            logits |= self._pass(group)
        return logits

    def _rectangles(self, jobs: Sequence[_Job]) -> Iterator[list[_Job]]:
        """Group the jobs of about one length. A recurrent state would take in padding, so its rows are of just one."""
        fill = 0.85 if self._setup.device == "cpu" else 0.5  # a GPU pays more for a pass than for padding
        if self.cache.is_recurrent:
            fill = 1
        group: list[_Job] = []
        for job in sorted(jobs, key=lambda job: (job.rows > 1, self._unread(job)), reverse=True):
            if group:
                width = self._unread(group[0])
                is_alike = self._unread(job) >= fill * width and (job.rows > 1) == (group[0].rows > 1)
                cost = max(width, _SCAN) if self.cache.is_recurrent and width > 1 else width
                if not is_alike or (len(group) + 1) * cost > self._pass_tokens:
                    yield group
                    group = []
            group.append(job)
        if group:
            yield group

    def _pass(self, jobs: Sequence[_Job]) -> dict[int, Tensor]:
        by_slot = {job.slot: job for job in jobs}
        jobs = [by_slot[slot] for slot in self.cache.gather(by_slot)]
        width, kept = max(map(self._unread, jobs)), max(1, *(job.rows for job in jobs))
        # A short row repeats its first token, which writes the same keys to the same cell again.
        places = [
            [max(at, len(job.text) - self._unread(job)) for at in range(len(job.text) - width, len(job.text))]
            for job in jobs
        ]
        tokens = [[job.text[at] for at in own] for job, own in zip(jobs, places, strict=True)]
        ids, positions = torch.tensor([tokens, places], device=self._setup.device)
        self.cache.aim(jobs[0].slot, positions, max(len(job.text) for job in jobs))
        self._stack.use([job.slot for job in jobs])
        options = {self._keyword: self.cache.cache, "use_cache": True, "logits_to_keep": kept}
        attention = self.module.config.get_text_config()._attn_implementation
        with _masks_at(positions, attention), _products_for(ids.numel()):
            logits = self.module(input_ids=ids, position_ids=positions, **options).logits
        for job in jobs:
            self.cache.lengths[job.slot] = len(job.text)
        return {job.slot: own[kept - job.rows :] for job, own in zip(jobs, logits, strict=True)}


def _depends_on_length(module: Any, context: int) -> bool:
    """Say whether a position is computed by the longest text in its pass, which would be another visitor's."""
    config = module.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if "longrope" in str(rope):
        return bool(context > rope.get("original_max_position_embeddings", 0))
    if "dynamic" in str(rope):
        return bool(context > config.max_position_embeddings)
    return False


@torch.inference_mode()
def try_batched(module: Any, setup: Setup, stack: LoraStack) -> BatchedModel | None:
    """Return the module as a batched model, or None if it must run one sequence at a time."""
    accepted = inspect.signature(module.forward).parameters
    # Older attention code keeps masks of its own, which a short trial would not reach the end of.
    has_shared_attention = module._can_set_attn_implementation()
    if not (has_shared_attention and {"position_ids", "logits_to_keep"} <= accepted.keys()):
        return None
    if hasattr(module, "activated_lora") or _depends_on_length(module, setup.context):
        return None
    if not getattr(module.config.get_text_config(), "is_causal", True):
        return None
    try:
        return _tried(module, setup, stack)
    except Exception as error:  # each architecture refuses a cache or a mask in its own way
        if memory.has_run_out(error):
            raise
        return None


def _tried(module: Any, setup: Setup, stack: LoraStack) -> BatchedModel | None:
    """Run a text in pieces beside a longer one, and compare it with a plain pass."""
    size = module.get_input_embeddings().weight.shape[0]
    longer = [size * n // 23 for n in (3, 14, 1, 5, 9, 2, 6, 20, 8, 17, 4, 11, 19)]
    text = longer[:5:-1]
    plain = module(input_ids=torch.tensor([text], device=setup.device), use_cache=True, logits_to_keep=1)
    wanted = plain.logits[0, -1].float()
    model = BatchedModel(module, setup, stack, plain[cache_keyword(module)], len(wanted))
    run = partial(_run_pieces, model, (longer, text))
    run((0, 9), (0, 3))
    run((9, 12), (3, 6))
    found = run((12, 13), (6, 7))[1][0].float()
    model.cache.clear()
    for slot in (0, 1):
        model.release(slot)
    tolerance = 0.2 if setup.dtype == torch.bfloat16 else 0.02  # of the logits' spread
    return model if (found - wanted).std() <= tolerance * wanted.std() else None


def _run_pieces(model: BatchedModel, texts: Sequence[list[int]], *spans: tuple[int, int]) -> list[Tensor]:
    pieces = list(zip(texts, spans, strict=True))
    chunks = [Chunk(slot, text[start:end], 1) for slot, (text, (start, end)) in enumerate(pieces)]
    return model.run(chunks, [text[:start] for text, (start, _) in pieces])
