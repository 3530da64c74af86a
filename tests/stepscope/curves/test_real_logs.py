"""Logs that other people's runs wrote, against the counts and end points listed beside them."""

import math
import re

import pytest

from stepscope.curves import locate, read_log

LOSSES = {
    "trainer_state_nan_eval.json": {"loss": "train_loss", "eval_loss": "val_loss"},
    "trainer_state_final_summary.json": {"loss": "train_loss"},
    "pretrain_stats.json": {"curve": "train_loss"},
    "sft_stats.json": {"curve": "train_loss"},
    "build_nanogpt_log.txt": {"train": "train_loss", "val": "val_loss"},
    "llmc_main_first5000lines.log": {"trl": "train_loss", "tel": "val_loss"},
    "lightning_metrics.csv": {"train_loss_step": "train_loss", "val_loss": "val_loss"},
    "llamafactory_trainer_log.jsonl": {"loss": "train_loss", "eval_loss": "val_loss"},
}
ROW = re.compile(r"\| `(.+)` \| (\d+) \| (\d+) \| \((.+)\) \| \((.+)\) \|")


def point(text):
    x, y = map(float, text.split(","))
    return [x, None if math.isnan(y) else y]


@pytest.mark.parametrize("name", [*LOSSES, "wandb_export.csv"])
def test_counts_and_end_points(shared, curves, name):
    section = (shared / "logs/SOURCES.md").read_text().split(f"## {name}")[1].split("\n## ")[0]
    found = curves(read_log(shared / "logs" / name))
    rows = ROW.findall(section)
    assert rows
    for series, count, gaps, first, last in rows:
        points = found[series][1]
        assert (len(points), sum(y is None for _, y in points)) == (int(count), int(gaps))
        assert (points[0], points[-1]) == (point(first), point(last))
    losses = LOSSES.get(name, {row[0]: "train_loss" for row in rows})
    assert {series: role for series, (role, _) in found.items() if role != "other"} == losses


def test_checkpoints_sit_on_the_real_curves(shared):
    pretrain, sft, trainer, wandb = (
        read_log(shared / "logs" / name)
        for name in (
            "pretrain_stats.json",
            "sft_stats.json",
            "trainer_state_nan_eval.json",
            "wandb_export.csv",
        )
    )
    assert (pretrain.series[0].x_axis, len(pretrain.marks)) == ("tokens", 10)
    assert (sft.series[0].x_axis, len(sft.marks)) == ("step", 14)
    assert (locate(pretrain, 13000).x, locate(pretrain, 13000).loss) == (6816268288, 2.97559)
    assert (locate(sft, 2937).x, locate(sft, 2937).y) == (2937, 1.59516)
    assert locate(trainer, 43800).y == 5.181
    assert locate(wandb, 100) is None
