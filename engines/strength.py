"""A strength: how much of training's change each weight keeps. This is its spelling, and no tensor is read here.

It is written as terms joined by commas, such as `0.75,mlp=0.2..1`. The last term that covers a weight decides its
share, and a weight that no term covers keeps all of its change.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from engines.errors import ModelError

MOST = 2  # twice the change that training made
MAX_TERMS = 8
MAX_LENGTH = 100  # characters
FORMS = f"Write a number from 0 to {MOST} with at most three decimals, like 0.5, or terms like 0.2..1 and 0.75,mlp=0.5."

_NUMBER = r"[0-9](?:\.[0-9]{1,3})?|\.[0-9]{1,3}"
_TERM = re.compile(rf"(?:([a-z][a-z0-9_-]*)=)?({_NUMBER})(?:\.\.({_NUMBER}))?")
_LAYERS = re.compile(r"layers([0-9]{1,4})(?:-([0-9]{1,4}))?")
_LAYER = re.compile(r"(?:^|\.)(?:h|blk|layers?|blocks?)\.(\d+)\.")
_PARTS = {
    "norm": re.compile(r"norm|(?:^|[._])ln(?:[._\d]|$)"),
    "attention": re.compile(r"attn|attention"),
    "mlp": re.compile(r"mlp|ffn|feed_forward|moe|expert|\.fc\d"),
    "output": re.compile(r"lm_head|embed_out|^output\."),
    "embedding": re.compile(r"emb|wte|wpe"),
}


def layer_of(name: str) -> int | None:
    """Return the number of the layer that a tensor is in, from its name."""
    found = _LAYER.search(name)
    return int(found[1]) if found else None


def part_of(name: str) -> str:
    """Say which part of a model a tensor belongs to, from its name."""
    return next((part for part, pattern in _PARTS.items() if pattern.search(name)), "other")


@dataclass(frozen=True)
class Term:
    selector: str  # a part, a module's name or a range of layers; empty for every weight
    first: float  # the share in the first layer
    last: float  # and in the last, with a straight line between them

    def __str__(self) -> str:
        shares = f"{self.first:g}" if self.first == self.last else f"{self.first:g}..{self.last:g}"
        return f"{self.selector}={shares}" if self.selector else shares

    def covers(self, name: str) -> bool:
        if not self.selector:
            return True
        layer, part = layer_of(name), part_of(name)
        span = _LAYERS.fullmatch(self.selector)
        if span:
            return layer is not None and int(span[1]) <= layer <= int(span[2] or span[1])
        # The embedding and the head are often one tensor, so they always go together.
        if layer is None and part in ("embedding", "output"):
            return self.selector == "embedding"
        return self.selector == part or self.selector in name.lower().split(".")[:-1]

    def share_in(self, layer: int | None, layers: int) -> float:
        """Return the share in a layer. What lies outside the layers gets that of the middle."""
        depth = 0.5 if layer is None or layers < 2 else layer / (layers - 1)
        return self.first + depth * (self.last - self.first)


@dataclass(frozen=True)
class Strength:
    terms: tuple[Term, ...]

    @classmethod
    def parse(cls, text: str) -> "Strength":
        """Read a strength, or raise ValueError with what is wrong."""
        written = text.lower().split(",")
        if len(text) > MAX_LENGTH or len(written) > MAX_TERMS:
            raise ValueError(f"A strength has at most {MAX_TERMS} terms and {MAX_LENGTH} characters.")
        terms: list[Term] = []
        for one in written:
            found = _TERM.fullmatch(one)
            if not found or max(float(found[2]), float(found[3] or 0)) > MOST:
                raise ValueError(f"{text!r} is not a strength. {FORMS}")
            term = Term(found[1] or "", float(found[2]), float(found[3] or found[2]))
            if terms and not term.selector:
                raise ValueError(
                    f"In the strength {text!r}, {term} would undo what is before it. Put it first."
                )
            terms.append(term)
        return cls(tuple(terms))

    def __str__(self) -> str:
        return ",".join(map(str, self.terms))

    @property
    def number(self) -> float | None:
        """The share of every weight, if it is written as one number."""
        first, *others = self.terms
        is_plain = not others and not first.selector and first.first == first.last
        return first.first if is_plain else None

    def outside_layers(self) -> "Strength":
        """Return the one share of weights that are in no layer, and that no term names."""
        share = 1.0 if self.terms[0].selector else self.terms[0].share_in(None, 0)
        return Strength((Term("", share, share),))

    def shares(self, names: Collection[str], layers: int | None) -> dict[str, float]:
        """Give each of the tensors that training changed its share. Raise if a term would do nothing."""
        is_layered = bool(layers) and any(layer_of(name) is not None for name in names)
        shares = dict.fromkeys(names, 1.0)
        for term in self.terms:
            covered = [name for name in names if term.covers(name)]
            if not covered:
                raise ModelError(
                    f"The strength {self} names {term.selector}, but training changed nothing called that. "
                    f"Choose from: {', '.join(_selectors(names))}."
                )
            if term.first != term.last and not is_layered:
                raise ModelError(
                    f"The strength {self} varies by layer, but training changed no numbered layer."
                )
            shares |= {name: term.share_in(layer_of(name), layers or 0) for name in covered}
        return shares


def _selectors(names: Collection[str]) -> list[str]:
    """List the selectors that would cover some of these tensors."""
    layers = [layer for layer in map(layer_of, names) if layer is not None]
    parts = {"embedding" if part == "output" else part for part in map(part_of, names)}
    modules = {name.split(".")[-2].lower() for name in names if layer_of(name) is not None}
    spans = [f"layers{min(layers)}-{max(layers)}"] if layers else []
    return [*spans, *sorted(parts), *sorted(name for name in modules - parts if not name.isdigit())]
