"""What each back end can do with a checkpoint. Features ask this, and never where the checkpoint runs."""

from dataclasses import dataclass, replace

from stepscope.catalog.registry.schema import Entry


@dataclass(frozen=True)
class Abilities:
    """Every back end writes replies. These are what it can do besides."""

    scores: bool = False  # it works in token ids, and tells their probabilities
    exaggerates: bool = False
    runs_here: bool = False  # it takes this machine's memory, disk and batch slots
    shares_files: bool = False  # a `Score` can keep distributions in a file here, or be measured against one
    reads_weights: bool = False  # the checkpoint's weights are whole files, which can be read here

    def covers(self, needs: "Abilities") -> bool:
        return all(getattr(self, name) for name, is_needed in vars(needs).items() if is_needed)


LOCAL = Abilities(scores=True, exaggerates=True, runs_here=True, shares_files=True, reads_weights=True)
ON_DEMAND = replace(LOCAL, reads_weights=False)  # its experts stay on their server
ON_RAY = Abilities(scores=True, exaggerates=True)
TEXT_ONLY = Abilities()


def abilities_of(entry: Entry) -> Abilities:
    """Say what can be done with a checkpoint from this machine."""
    if entry.remote:
        return TEXT_ONLY
    return ON_DEMAND if entry.expert_cache else LOCAL
