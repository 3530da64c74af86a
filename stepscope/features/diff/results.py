"""A diff's result in words, tables and a figure."""

import math
import re
from typing import Any

from markupsafe import Markup

from stepscope.components import figures, wording
from stepscope.components.controls import rows
from stepscope.components.inspectable import register
from stepscope.components.markup import macros
from stepscope.features.diff.token_diff import Learning, learning
from stepscope.pool.loading.load_check import BEING_CHECKED

Json = dict[str, Any]
SHIFTS = (math.log(1.5), math.log(5), math.log(50))
_PARTS = {"attention": "Attention", "mlp": "Feed-forward", "norm": "Scaling", "other": "Other"}
_OUTSIDE = {
    "embedding": "Input tokens",
    "output": "Output",
    "norm": "Last scaling",
    "attention": "Other attention",
    "mlp": "Other feed-forward",
    "other": "Other",
}

show = macros("diff/page.html")


def shift(change: float) -> int:
    return int(math.copysign(sum(abs(change) >= step for step in SHIFTS), change))


def times(change: float) -> str:
    """Spell a change in log-probability as a factor."""
    factor = math.exp(min(abs(change), 700))
    if factor < 1.01:
        return "as likely as before"
    if factor < 1.5:
        size = f"{factor:.2f}×"
    elif factor < 10:
        size = f"{factor:.1f}×"
    elif factor < 1e15:
        size = wording.count(float(f"{factor:.2g}")) + "×"
    else:
        size = "vastly"
    return f"{size} {'more' if change > 0 else 'less'} likely"


def _piece(text: str) -> bytes:
    """Give a token's bytes. The API spells part of a character as \\xNN."""
    return re.sub(rb"\\x([89a-f][0-9a-f])", lambda found: bytes([int(found[1], 16)]), text.encode())


def _divergence(kl: float) -> str:
    return f"{kl:.1e}" if 0 < kl < 0.001 else f"{kl:.3f}"


class DiffResult:
    def __init__(self, result: Json, prompt: str) -> None:
        self.json, self.is_answer, self.id = result, bool(prompt), register(self)
        self.results, self.spans, self.opening = result["results"], result["spans"], result["opening"]
        if prompt:
            end = f"…{prompt[-200:]}" if len(prompt) > 200 else prompt
            is_spaced = end[-1].isspace() or any(span["text"][:1].isspace() for span in self.spans[:1])
            self.opening = end if is_spaced else f"{end} → "
        self.by_token = len(self.results) > 1 and bool(self.spans)
        self.text = show.text(self, shift) if self.by_token else Markup()
        self.movers = show.movers(self, shift, times) if self.by_token else Markup()

    @property
    def learning(self) -> Learning | None:
        """Say what became of the whole answer. Two checkpoints cannot date it."""
        return learning([one["logprob"] for one in self.results]) if len(self.results) > 2 else None

    def card(self, index: int) -> str:
        span = self.spans[index]
        return str(show.card(self.results, span, times(span["change"]), list(map(_piece, span["expected"]))))

    def before(self, index: int) -> str:
        text = "".join(span["text"] for span in self.spans[max(0, index - 8) : index])
        if index < 8:
            text = self.opening + text
        return text[-14:].replace("\n", "↵")

    def notes(self) -> list[str]:
        shared = set.intersection(*(set(one["notes"]) for one in self.results))
        own = [(one["label"], n) for one in self.results for n in one["notes"] if n != BEING_CHECKED]
        return list(
            dict.fromkeys([*self.json["notes"], *(n if n in shared else f"{label}: {n}" for label, n in own)])
        )

    @property
    def engines(self) -> list[str]:
        return list(dict.fromkeys(f"{one['runtime']} · {one['precision']}" for one in self.results))

    def table(self) -> Any:
        headers = ["Checkpoint", "Bits per byte", "Perplexity", "KL from Before", "Same first guess"]
        widths = ["24%", "20%", "19%", "19%", "18%"]
        if self.is_answer:
            headers.insert(1, "Answer’s chance")
            widths = ["18%", "16%", "15%", "19%", "16%", "16%"]
        return rows(headers, [self._row(one) for one in self.results], widths)

    def _row(self, one: Json) -> list[str]:
        most = max(other["bits_per_byte"] or 0 for other in self.results) or 1
        bits, perplexity, kl, same = (
            one[name] for name in ("bits_per_byte", "perplexity", "mean_kl", "top_agreement")
        )
        absent = show.absent("this is Before" if one is self.results[0] else "not available")
        cells = [
            show.name(one["label"], len(self.engines) > 1 and f"{one['runtime']} · {one['precision']}"),
            show.absent("not available") if bits is None else show.measure(f"{bits:.2f}", bits / most),
            f"{perplexity:.3g}" if perplexity < 999 or perplexity >= 1e15 else wording.count(perplexity),
            absent if kl is None else _divergence(kl),
            absent if same is None else wording.percent(same),
        ]
        if self.is_answer:
            cells.insert(1, wording.chance(one["logprob"]))
        return cells

    def answer_figure(self) -> figures.Figure:
        y = [one["logprob"] / math.log(10) for one in self.results]
        depth = max(1, -math.floor(min(y)))
        gap = math.ceil(depth / 5)
        ticks = [-n * gap for n in range(math.ceil(depth / gap) + 1)]
        words = [wording.chance(power * math.log(10) + 1e-9) if power else "certain" for power in ticks]
        labels = [figures.label(one["label"]) for one in self.results]
        line = {
            "x": list(range(len(y))),
            "y": y,
            "mode": "lines+markers",
            "marker": {"size": 9},
            "hoverinfo": "text",
        }
        line |= {"line": {"color": "var(--pane-A)", "width": 2.5}}
        line["hovertext"] = [
            f"{name}: {wording.chance(one['logprob'])}"
            for name, one in zip(labels, self.results, strict=True)
        ]
        return figures.figure(
            [line],
            xaxis=figures.AXIS
            | {"tickvals": line["x"], "ticktext": labels, "tickangle": -30, "showgrid": False},
            yaxis=figures.AXIS
            | {"tickvals": ticks, "ticktext": words, "range": [ticks[-1] - 0.1 * gap, 0.25 * gap]},
        )


def moved_by(share: float | None) -> str:
    return "not available" if share is None else f"{wording.digits(100 * share, 2 if share < 1 else 3)}%"


def weights_table(moved: Json) -> Any:
    parts = [part for part in _PARTS if any(part in layer["parts"] for layer in moved["layers"])]
    outer: list[tuple[str, float | None, Json]] = [
        (_OUTSIDE[part], share, {}) for part, share in moved["outside"].items()
    ]
    first = [row for row in outer if row[0] == _OUTSIDE["embedding"]]
    layers = [(f"Layer {layer['layer']}", layer["moved"], layer["parts"]) for layer in moved["layers"]]
    lines = [*first, *layers, *(row for row in outer if row not in first)]
    most = max((share or 0 for _, share, _ in lines), default=0) or 1
    cells = [
        [
            show.name(name),
            show.measure(moved_by(share), (share or 0) / most),
            *(moved_by(own[p]) if p in own else "" for p in parts),
        ]
        for name, share, own in lines
    ]
    return rows(
        ["Layer", "Moved by", *map(_PARTS.__getitem__, parts)],
        cells,
        ["22%", f"{78 - 15 * len(parts)}%", *["15%"] * len(parts)],
    )
