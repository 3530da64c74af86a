"""What names say: a step, a stage of training, an order. And the ids that discovered checkpoints get."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_STEP = re.compile(r"(?<![a-z])(?:global_?)?(?:steps?|iter(?:ation)?s?)[-_= ]?(\d{1,12})(k?)(?![a-z\d])")
_NUMBERED = re.compile(r"(?:^|(?:checkpoint|ckpt|ckp|model|snapshot)[-_]?)(\d{1,12})(k?)$")
_EXTENSION = re.compile(r"(?:-\d{5}-of-\d{5})?\.(?:gguf|pth?|bin|ckpt|safetensors)$", re.IGNORECASE)
_GENERIC = {
    "checkpoints",
    "checkpoint",
    "ckpt",
    "ckpts",
    "log",
    "logs",
    "model",
    "models",
    "weights",
    "final",
}


@dataclass(frozen=True, order=True)
class Phase:
    """A stage of training that folders and files are commonly named after."""

    rank: int
    id: str
    label: str

    @property
    def chats(self) -> bool:
        return self.rank > 0


UNNAMED = Phase(0, "train", "Training")
_PHASES = {
    word: phase
    for phase, words in {
        Phase(0, "base", "Pretraining"): "base pre pretrain pretraining pretrained training",
        Phase(1, "mid", "Midtraining"): "mid midtrain midtraining",
        Phase(2, "sft", "Chat fine-tuning"): "sft chatsft chat instruct",
        Phase(3, "dpo", "Preference tuning"): "dpo",
        Phase(4, "rl", "Reinforcement learning"): "rl chatrl rlhf grpo ppo",
    }.items()
    for word in words.split()
}


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())


@functools.lru_cache(maxsize=20_000)  # a watched folder asks about the same names every second
def phase_of(*names: str) -> Phase:
    """Return the latest stage that any of the names mentions: "base-then-sft" is a fine-tune."""
    return max((_PHASES[word] for name in names for word in words(name) if word in _PHASES), default=UNNAMED)


def is_generic(name: str) -> bool:
    """Say whether a folder's name says only what it holds, or for which stage, and not whose it is."""
    return all(word in _GENERIC or word in _PHASES for word in words(name))


def without_phase(name: str) -> str:
    """Return what the folders of one run's stages have in common: out_pretrain and out_sft are both "out"."""
    if phase_of(name) is UNNAMED:
        return name
    return "-".join(word for word in words(name) if word not in _PHASES)


@functools.lru_cache(maxsize=20_000)
def step_of(name: str) -> int | None:
    """Return the step in checkpoint-500, model_05000 or stage1-step10k. The 124 of gpt2_124M is none."""
    match = _STEP.search(name.lower()) or _NUMBERED.search(name.lower())
    return int(match[1]) * (1000 if match[2] else 1) if match else None


def stem(source: str) -> str:
    """Return a source's last part, without its extension or shard number."""
    return _EXTENSION.sub("", re.split(r"[/\\]", source.partition("?")[0].rstrip("/"))[-1])


def name_of(path: Path) -> str:
    """Return a model's name that tells nothing of where it lies.

    In the Hub's cache, a folder is named by its commit.
    """
    repo = next((part for part in reversed(path.parts) if part.startswith("models--")), None)
    return repo.rpartition("--")[2] if repo and path.parent.name == "snapshots" else stem(path.name)


def natural(name: str) -> list[str]:
    """Return a sort key under which 9 comes before 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.lower())]


def slug(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text.lower())[:150].strip("-.")


class Ids:
    """Unique ids, of which the same owner gets the same one for as long as the process lives."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = set(reserved)
        self._given: dict[object, str] = {}

    def give_if_free(self, owner: object, wanted: str) -> str | None:
        """Give this very id, or None if it is another's."""
        is_free = owner in self._given or slug(wanted) not in self._taken
        return self.give(owner, wanted) if is_free else None

    def give(self, owner: object, wanted: str) -> str:
        """Give the wanted id, with a number after it if that is taken."""
        if owner not in self._given:
            name = wanted = slug(wanted) or "model"
            count = 1
            while name in self._taken:
                count += 1
                name = f"{wanted}-{count}"
            self._taken.add(name)
            self._given[owner] = name
        return self._given[owner]
