"""Whether a merged or GGUF copy is still its checkpoint, and if not, why."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from engines.events import Generate, Sampling, Score
from engines.precision_plan import MAX_KL
from engines.spec import GGUFS
from stepscope.catalog.registry.schema import Entry
from stepscope.features.findings.finding import Finding
from stepscope.features.findings.probing import Prober, open_probes
from stepscope.features.findings.significance import evidence_of
from stepscope.service import Answer, Ask
from stepscope.service.scratch import scratch_folder

PROMPTS = 24
# The most KL that rounding explains. A merge in 16 bits may round a small adapter away.
ROUNDING = {"float32": 0.05, "float16": 0.05, "bfloat16": 0.05, "Q8_0": 0.1}
HEAVY_ROUNDING = 1.5
ODD_TEXT = "Café  prices rose 12,345.6%\n\n\tin 東京: it's “ok”! "  # where tokenizers tend to part
_CAUSES = {
    "template": "its chat template gives it another prompt",
    "tokenizer": "its tokenizer splits the same text differently",
    "rounding": "its numbers were rounded",
    "weights": "its weights differ by more than rounding explains",
}


def pair_up(groups: Sequence[Sequence[Entry]]) -> list[tuple[Entry, Entry]]:
    """Among what was named, each copy after its original: a lone GGUF or a whole model after an adapter, of the
    checkpoint named before it; and a folder's quantisations, of its largest."""
    pairs = []
    for at, group in enumerate(groups):
        if len(group) > 1 and all(entry.format == "gguf" and entry.step is None for entry in group):
            largest = max(group, key=lambda entry: entry.size or 0)
            pairs += [(largest, entry) for entry in group if entry is not largest]
        others = [
            one[-1] for one in (*reversed(groups[:at]), *groups[at + 1 :]) if one[-1].format not in GGUFS
        ]
        if len(group) == 1 and group[0].format == "gguf" and others:
            pairs.append((others[0], group[0]))
        elif len(group) == 1 and group[0].format != "peft" and at and groups[at - 1][-1].format == "peft":
            pairs.append((groups[at - 1][-1], group[0]))
    return pairs


@dataclass(frozen=True)
class Compared:
    findings: list[Finding]
    notes: list[str]


def _exact_prompt(prober: Prober, entry: Entry, words: str) -> Answer:
    asked: Generate = prober.service.request_for(Ask(entry.id, words, Sampling(1), routes=False))
    return prober.prompter(entry).run([asked])[0]


def compare(prober: Prober, original: Entry, copy: Entry) -> Compared:
    probes = open_probes(original)[:PROMPTS]
    with scratch_folder() as folder:
        before, first = prober.replies(original, probes), _exact_prompt(prober, original, probes[0].prompt)
        prompt = first.started.prompt if first.started else ""
        text = prompt + " ".join(reply.text for reply in before[:4]) + ODD_TEXT
        (ours,) = prober.prompter(original).run([Score(ODD_TEXT + text, cut=True, keep=folder / "kept")])
        assert ours.scored
        after, second = prober.replies(copy, probes), _exact_prompt(prober, copy, probes[0].prompt)
        requests = [Score(ODD_TEXT + text, cut=True)]
        if second.ready and max(ours.scored.token_ids) < second.ready.vocab_size:
            requests.append(Score("", ids=ours.scored.token_ids, against=folder / "kept"))
        theirs, *on_our_ids = (answer.scored for answer in prober.prompter(copy).run(requests))
    assert theirs and second.started and second.ready
    kl = next((fmean(one.kl) for one in on_our_ids if one and one.kl), None)
    shared = min(len(theirs.token_ids), len(ours.scored.token_ids))  # their contexts may differ
    causes = ["template"] * (second.started.prompt != prompt and "chat" in (original.kind, copy.kind))
    causes += ["tokenizer"] * (theirs.token_ids[:shared] != ours.scored.token_ids[:shared])
    if kl is not None and kl > MAX_KL:
        causes.append("rounding" if kl <= ROUNDING.get(second.ready.precision, HEAVY_ROUNDING) else "weights")
    marks = [int(old.text != new.text) for old, new in zip(before, after, strict=True)]
    distance = "its KL cannot be measured" if kl is None else f"its KL on the same tokens is {kl:.2g}"
    figures = f"{sum(marks)} of {len(marks)} replies differ, and {distance}"
    if not causes and (kl is not None or sum(marks) <= len(marks) / 4):
        return Compared([], [f"{copy.label} is a faithful copy of {original.label}: {figures}."])
    causes = causes or ["tokenizer"]  # its vocabulary is another, or there would be a KL
    why = " and ".join(_CAUSES[cause] for cause in causes)
    finding = Finding(
        kind="export",
        summary=f"{copy.label} differs from {original.label}, because {why}: {figures}.",
        model=copy.id,
        step=copy.step,
        baseline=original.id,
        shown_by=copy.id,
        evidence=evidence_of(before, after, marks),
        counts={"differ": sum(marks), "of": len(marks)} | ({} if kl is None else {"kl": kl}),
        cause=causes[0],
    )
    if "template" in causes:
        finding.details = [
            f"{one.label} got {text!r}." for one, text in ((original, prompt), (copy, second.started.prompt))
        ]
    return Compared([finding], [])
