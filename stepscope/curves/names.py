"""What a name says, in any letter case and with any separators: of a metric, and of a file that may be a log."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import PurePosixPath
from posixpath import commonpath

from stepscope.curves.series import LogSeries, Role

# Best first: a format that is always a loss log, before a name that only suggests one.
PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(.*[_.-])?stats\.json",
        r"trainer_state.*\.json",
        r".*trainer_log\.jsonl",
        r".*tfevents.*",
        r"metrics\.(csv|jsonl)|log\.txt|main\.log",
        r"wandb_export.*\.csv|run-.*-tag-.*\.csv",
        r"(.*[_. -])?(logs?|logging|loss|losses|metrics|history|curves?)([_. -].*)?\.(csv|tsv|jsonl|ndjson|json|txt)",
        r".*\.(log|out)",
        r"[a-z_]*loss",  # as MLflow keeps a metric
    )
]
# Files with a log's name and no loss in them.
NOT_LOGS = re.compile(r"(debug.*|.*install.*|.*error.*)\.log|(dataset|data|token|tokenizer)_stats\.json")


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _ranked(text: str) -> list[str]:
    return text.split()


LOSS = _set("loss losses nll xent crossentropy trainloss valloss evalloss testloss")
VALIDATION = _set(
    "val valid validation validate validating eval evaluation evaluate evaluating test dev heldout holdout "
    "valloss evalloss testloss"
)
TRAINING = _set("train training trainer tr")
# Beside "loss", each of these names something else: loss_scale, best_val_loss, loss_std.
NOT_A_LOSS = _set(
    "scale scaler scaling weight coef coeff acc accuracy bpb bpc ppl perplexity std var min max best final "
    "time grad norm delta diff count"
)
# And each of these, a term that is added to the loss or optimised beside it.
AUXILIARY = _set(
    "aux auxiliary z router routing balance balancing lb kl kld entropy value vf critic policy pg actor reg "
    "regularization regularisation mtp"
)
REWARD = _set("reward rewards")
# A reward named with these words alone is the whole reward, and not one grader's share or its spread.
WHOLE_REWARD = _set("mean avg average total episode ep env objective rlhf critic rollout core scores score")
AVERAGED = _set("epoch avg average mean running ema smooth smoothed")
# A loss named with these words alone is the whole loss, not a part such as aux_loss.
WHOLE = LOSS | TRAINING | _set("step iter batch total lm cross entropy ce metrics raw")

# Best first. Prefixes such as "train/" are ignored.
STEPS = _ranked(
    "globalstep globalsteps currentsteps currentstep optimizerstep step steps stepnum stepnumber stepno "
    "iter iters iteration iterations iternum numupdates update updates it"
)
TOKENS = _ranked(
    "tokensseen numinputtokensseen seentokens consumedtokens tokensconsumed trainedtokens tokenstrained "
    "totaltokens numtokens ntokens tokens"
)
LAST_RESORTS = ["batch", "batchidx", "epoch", "epochs"]
BOOKKEEPING = _set("totalsteps maxsteps percentage walltime timestamp index rank unnamed0")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.lower()))


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """Reduce a name to one spelling: `train/Global Step` and `Global step (count)` both give `globalstep`."""
    without_unit = re.sub(r"(?<=.)[(\[][^()\[\]\d]*[)\]]$", "", name.strip())
    without_total = re.sub(r"/(max|total)_steps$", "", without_unit)  # ms-swift's global_step/max_steps
    return "".join(word for word in words(without_total) if word not in TRAINING)


def role_of(name: str) -> Role:
    """Give the role that the name suggests by itself. Other series of the same log can still demote it."""
    found = set(words(name))
    is_cross_entropy = {"cross", "entropy"} <= found
    if found & REWARD and not found & LOSS:
        return _reward_role(found - REWARD)
    if is_cross_entropy:
        found.remove("entropy")
    if not (found & LOSS or is_cross_entropy) or found & (NOT_A_LOSS | AUXILIARY):
        return "other"
    return "val_loss" if found & VALIDATION else "train_loss"


def _reward_role(others: set[str]) -> Role:
    own = others - TRAINING - VALIDATION
    if own <= {"margin", "margins"} and own:
        return "margin"
    if own <= {"accuracy", "accuracies", "acc"} and own:
        return "accuracy"
    if {"val", "core", "mean"} <= others:  # verl's, which names the data set too
        return "val_reward"
    if not own <= WHOLE_REWARD:
        return "other"
    return "val_reward" if others & VALIDATION else "reward"


def is_split(label: str) -> bool:
    return bool(set(words(label)) & (TRAINING | VALIDATION))


def is_learning_rate(name: str) -> bool:
    return "lr" in words(name) or "learningrate" in key(name)


def metric_of(series: LogSeries) -> str:
    """Name what a series measures alike for every run and trainer, so that they can share a plot."""
    name = series.name.removeprefix(f"{series.run} - ")
    if is_learning_rate(name):
        return "learning rate"
    return "gradient norm" if key(name) in ("norm", "gradnorm", "gnorm", "gradientnorm") else name


def is_token_count(name: str) -> bool:
    """Say whether it is a running total of tokens. Beside a step, plain `tokens` is as often one batch's size."""
    return key(name) in TOKENS[:-1]


def is_bookkeeping(name: str) -> bool:
    """Recognise counters and clocks, which nobody wants as a curve."""
    return not words(name) or name == "_runtime" or key(name) in (*BOOKKEEPING, *STEPS, *LAST_RESORTS)


def x_candidates(names: Iterable[str]) -> list[str]:
    """Give the names that could be the x axis, best first. W&B's `_step` counts logging calls, so it ranks low."""
    order = [*STEPS, *TOKENS, "_step", *LAST_RESORTS]
    keys = {name: name if name == "_step" else key(name) for name in names}
    return sorted((name for name in keys if keys[name] in order), key=lambda name: order.index(keys[name]))


def is_counter(name: str) -> bool:
    """Say whether the values are whole numbers of steps or tokens."""
    return key(name) in STEPS or key(name) in TOKENS


def is_needed(name: str) -> bool:
    """Say whether a value that cannot be read would change the loss curve."""
    return role_of(name) != "other" or is_counter(name) or key(name) == "value"


def what_it_counts(x_name: str) -> str | None:
    """Say what an x axis counts. Give None where that is true steps or tokens."""
    if x_name == "_step":
        return "W&B's logging calls"
    if key(x_name) in LAST_RESORTS:
        return "epochs" if "epoch" in key(x_name) else "batches"
    return None


def is_event_file(name: str) -> bool:
    return "tfevents" in name and not name.startswith(".") and not name.endswith(".profile-empty")


def choose_log(names: Iterable[str]) -> str | None:
    """Give the likeliest log among relative POSIX paths; a folder where several event files make up the log."""
    return next(iter(rank_logs(names)), None)


def rank_logs(names: Iterable[str]) -> list[str]:
    paths = [path for path in map(PurePosixPath, names) if _kind(path) is not None]
    paths.sort(key=_numbers, reverse=True)  # checkpoint-1000 before checkpoint-500
    paths.sort(key=lambda path: (_kind(path), len(path.parts)))
    folders = [path.parent for path in paths if is_event_file(path.name)]
    merged = str(PurePosixPath(commonpath(folders))) if len(folders) > 1 else None
    return list(dict.fromkeys(merged if merged and is_event_file(p.name) else str(p) for p in paths))


def _kind(path: PurePosixPath) -> int | None:
    name = path.name.lower().removesuffix(".gz")
    hidden = any(part.startswith(".") or part == "__MACOSX" for part in path.parts)
    if hidden or NOT_LOGS.fullmatch(name) or ("tfevents" in name and not is_event_file(path.name)):
        return None
    return next((rank for rank, pattern in enumerate(PATTERNS) if pattern.fullmatch(name)), None)


def _numbers(path: PurePosixPath) -> tuple[list[int], str]:
    return [int(digits) for digits in re.findall(r"\d{1,30}", str(path))], str(path)
