"""Logs as training tools print them. Each folder in trainers/ has one, with its right answer."""

import json
from pathlib import Path

import pytest

from stepscope.curves import LogError, locate, read_log, to_json

TRAINERS = Path(__file__).parent / "trainers"


def case(name):
    (path,) = (path for path in (TRAINERS / name).iterdir() if path.name != "expected.json")
    return read_log(path), json.loads((TRAINERS / name / "expected.json").read_text())


def by_role(log):
    found = [(one["role"], one["points"]) for one in to_json(log)["series"] if one["role"] != "other"]
    assert len(dict(found)) == len(found)
    return dict(found)


def table(header, *rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


@pytest.mark.parametrize("name", sorted({p.name for p in TRAINERS.iterdir()} - {"counter-restart", "grpo"}))
def test_the_losses_and_their_steps(name):
    log, expected = case(name)
    assert by_role(log) == {role: expected[role] for role in ("train_loss", "val_loss") if role in expected}
    assert log.x_counts == expected.get("x_counts")
    assert list(log.notes) == expected.get("notes", list(log.notes))


def test_a_counter_that_starts_again_loses_no_point_and_places_no_checkpoint():
    log, expected = case("counter-restart")
    points = by_role(log)["train_loss"]
    assert (len(points), points[0], points[-1][1]) == (9, expected["first"], expected["last_value"])
    assert locate(log, 20) is None


def test_a_run_that_is_begun_anew_abandons_its_first_try(read):
    rows = [(10, 4), (20, 3), (30, 2), (40, 1), (10, 4.1), (20, 3.1)]
    assert by_role(read(table("step,loss", *rows))) == {"train_loss": [[10, 4.1], [20, 3.1]]}


def test_a_reward_is_the_main_curve_and_says_which_way_is_up(read):
    log, expected = case("grpo")
    assert by_role(log) == {"reward": expected["points"]} and "higher is better" in log.notes[0]
    assert locate(log, 30).reward == 0.3
    header = "step,actor/pg_loss,critic/vf_loss,critic/rewards/mean,eval_reward"
    assert by_role(read(table(header, (1, 0.1, 2, 0.3, 0.2), (2, 0, 1, 0.5, 0.4)))) == {
        "reward": [[1, 0.3], [2, 0.5]],
        "val_reward": [[1, 0.2], [2, 0.4]],
    }


def test_dpo_keeps_its_loss_and_shows_its_margin_and_accuracy(read):
    header = "step,loss,rewards/chosen,rewards/margins,rewards/accuracies"
    found = by_role(read(table(header, (1, 0.69, 0, 0.1, 0.5), (2, 0.5, 0.2, 0.6, 0.75))))
    assert {role: points[-1][1] for role, points in found.items()} == {
        "train_loss": 0.5,
        "margin": 0.6,
        "accuracy": 0.75,
    }


@pytest.mark.parametrize("name", ["aux_loss", "z_loss", "router/balance_loss", "kl_loss"])
def test_an_auxiliary_loss_is_never_the_loss(read, name):
    assert by_role(read(table(f"step,{name}", (1, 0.2), (2, 0.1)))) == {}


def test_wandbs_own_file_says_how_to_export_it(read):
    with pytest.raises(LogError, match=r"W&B's own .* export"):
        read(b":W&B\xe1\xbe\x00" + bytes(range(256)))


@pytest.mark.parametrize("spelt", [json.dumps, repr])
def test_ms_swifts_step_in_its_file_and_its_console_without_the_closing_average(read, spelt):
    rows = [{"loss": 3 - n, "epoch": n / 2, "global_step/max_steps": f"{10 * n}/20"} for n in (1, 2)]
    rows.append({"train_runtime": 9.0, "train_loss": 1.5, "epoch": 1.0, "global_step/max_steps": "20/20"})
    log = read("".join(spelt(row) + "\n" for row in rows))
    assert (by_role(log), log.x_counts) == ({"train_loss": [[10, 2], [20, 1]]}, None)


def test_torchtunes_bar_counts_steps_across_epochs_however_often_it_is_drawn(read):
    bars = [(1, 1, 3.9, 1), (1, 1, 3.9, 2), (1, 2, 3.8, 2), (2, 3, 3.7, 1), (2, 4, 3.6, 2)]
    log = read(
        "".join("\r{}|{}|Loss: {}:  50%|#  | {}/2 [00:09<01:00,  1.10it/s]".format(*bar) for bar in bars)
    )
    assert by_role(log) == {"train_loss": [[1, 3.9], [2, 3.8], [3, 3.7], [4, 3.6]]}
    assert log.notes == ()


def test_one_step_that_is_no_number_does_not_turn_three_decimals_into_thousands(read):
    log = read(table("step,loss", ("NaN", 3.8), ("400.000", 3.6), ("800.000", 3.4), ("1000.000", 3.2)))
    assert by_role(log) == {"train_loss": [[400, 3.6], [800, 3.4], [1000, 3.2]]}
