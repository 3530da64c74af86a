"""Put the bfloat16 check to real adapters on the real engine: right runs must pass, and wrong ones fail.

    python -m benchmarks.check BASE ADAPTER ADAPTER...

Each adapter is checked as it is. The last is then checked against the answers of a mistake: the base alone, itself at
half strength, and each of the others.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import fmean, median

from engines import loading
from engines.events import Generate, Score, Scored
from engines.reference.measuring import Reference
from engines.spec import ModelSpec
from engines.verdict import judged
from stepscope.pool.loading.fidelity_check import STEPWISE_ON_BASE, TEXT


def halved(adapter: Path, folder: Path) -> Path:
    file = shutil.copytree(adapter, folder, copy_function=shutil.copyfile) / "adapter_config.json"
    config = json.loads(file.read_bytes())
    file.write_text(json.dumps(config | {"lora_alpha": config["lora_alpha"] / 2}))
    return folder


class Trial:
    def __init__(self, base: Path, scratch: Path) -> None:
        self._base, self._kept = base, scratch / "kept"
        self._engine, _ = loading.load(ModelSpec(base, "bfloat16"))
        self._reference = Reference()

    def _spec(self, adapter: Path) -> ModelSpec:
        return ModelSpec(adapter, "bfloat16", base=self._base)

    def passes(self, name: str, claimed: Path, applied: Path | None) -> bool:
        """Run one adapter, or none, and check that as if it were `claimed`. Print the figures."""
        adapter = loading.attach(self._engine, self._spec(applied))[0] if applied else None
        self._kept.unlink(missing_ok=True)
        request = Score(TEXT, Generate(""), keep=self._kept, stepwise=STEPWISE_ON_BASE)
        *_, scored = self._engine.run(request, adapter)
        assert isinstance(scored, Scored), scored
        ours = self._reference.measure(self._spec(claimed), scored.token_ids, scored.start, self._kept)
        assert ours.peer and ours.effect
        parts = slice(-STEPWISE_ON_BASE), slice(-STEPWISE_ON_BASE, None)
        together, stepwise = (median(ours.noise[part]) / median(ours.peer.noise[part]) for part in parts)
        failure = judged(self._spec(claimed), ours, STEPWISE_ON_BASE).failure
        print(
            f"{name:40} KL {fmean(ours.kl):.1e} (PEFT {fmean(ours.peer.kl):.1e})  "
            f"noise {together:.2f} and {stepwise:.2f} times PEFT's  "
            f"share {ours.effect.share:.3f} ± {ours.effect.margin:.3f}  {'FAILS' if failure else 'passes'}",
            flush=True,
        )
        return not failure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("base", type=Path)
    parser.add_argument("adapters", type=Path, nargs="+")
    arguments = parser.parse_args()
    named = {f"{one.parent.name}/{one.name}": one for one in arguments.adapters}
    *others, last = named
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(arguments.base, Path(scratch))
        right = [trial.passes(name, adapter, adapter) for name, adapter in named.items()]
        mistakes = {"dropped": None, "halved": halved(named[last], Path(scratch, "halved"))}
        mistakes |= {f"swapped for {name}": named[name] for name in others}
        wrong = [trial.passes(name, named[last], applied) for name, applied in mistakes.items()]
    sys.exit(0 if all(right) and not any(wrong) else 1)


if __name__ == "__main__":
    main()
