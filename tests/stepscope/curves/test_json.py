import json

import pytest

from stepscope.curves import LogError, Mark, to_json

NAN, INF = float("nan"), float("inf")


def test_stats_json(read):
    document = {
        "version": 1,
        "x_axis": "tokens_seen",
        "curve": [[0, 4.5], [512, NAN], [1024, INF], [1536, None], [2048, 2.0]],
        "val_curve": [[2048, 2.25]],
        "checkpoints": [
            {"step": 4, "tokens_seen": 2048, "loss": NAN, "lr": 0.001, "tag": "final", "file": "a.pt"}
        ],
    }
    log = read(json.dumps(document))
    assert log.marks == (Mark(4, 2048, None, 0.001, "final", "a.pt"),)
    assert json.dumps(to_json(log)["series"], allow_nan=False) == json.dumps(
        [
            {
                "name": "curve",
                "role": "train_loss",
                "x_axis": "tokens",
                "points": [[0, 4.5], [512, None], [1024, None], [1536, None], [2048, 2.0]],
            },
            {"name": "val_curve", "role": "val_loss", "x_axis": "tokens", "points": [[2048, 2.25]]},
        ]
    )


@pytest.mark.parametrize("wrapping", ["// my run\n{}", "```json\n{}\n```\n", "\ufeff\n\n{}"])
def test_json_as_pasted(read, curves, wrapping):
    text = wrapping.format(json.dumps({"curve": [[1, 2.5]]}, indent=2))
    assert curves(read(text)) == {"curve": ("train_loss", [[1, 2.5]])}


def test_trainer_state_as_transformers_saves_it(tmp_path, read, curves):
    from transformers.trainer_callback import TrainerState

    history = [
        {"loss": 3.0, "learning_rate": 0.002, "grad_norm": INF, "epoch": 0.5, "step": 10},
        {"eval_wiki_loss": 3.5, "eval_wiki_accuracy": 0.25, "epoch": 0.5, "step": 10},
        {"eval_code_loss": NAN, "epoch": 0.5, "step": 10},
        {"loss": 2.0, "learning_rate": 0.001, "grad_norm": None, "epoch": 1.0, "step": 20},
        {"train_runtime": 9.0, "train_loss": 2.5, "epoch": 1.0, "step": 20},
    ]
    TrainerState(log_history=history).save_to_json(tmp_path / "state")
    assert curves(read((tmp_path / "state").read_bytes())) == {
        "loss": ("train_loss", [[10, 3.0], [20, 2.0]]),
        "eval_code_loss": ("val_loss", [[10, None]]),
        "eval_wiki_loss": ("val_loss", [[10, 3.5]]),
        "eval_wiki_accuracy": ("other", [[10, 0.25]]),
        "grad_norm": ("other", [[10, None]]),
        "learning_rate": ("other", [[10, 0.002], [20, 0.001]]),
        "train_loss": ("other", [[20, 2.5]]),
        "train_runtime": ("other", [[20, 9.0]]),
    }


@pytest.mark.parametrize(
    "history",
    [
        [{"train_loss": 2.5, "step": 3}],
        [{"train_loss": 2.5, "train_runtime": 1, "step": step} for step in (3, 6)],
    ],
)
def test_a_runs_average_is_no_loss_even_when_alone(read, history):
    log = read(json.dumps({"log_history": history}))
    assert log.main_loss is None
    assert "No series" in log.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        '{"current_steps": 1, "total_steps": 9, "loss": 3.5, "eval_loss": null}\n'
        '{"current_steps": 2, "total_steps": 9, "loss": null, "eval_loss": null}\n'
        '{"current_steps": 3, "total_steps": 9, "loss": 2, "eval_loss": null}\n',
        '{"args": {"name": "first"}}\n\n{"iter": 1, "loss": "3.5"}\n{"iter": 3, "loss": 2.0}',
        '{"_step": 0, "iter": 1, "loss": 3.5}\n{"_step": 1, "iter": 3, "loss": 2, "_runtime": 2}',
        '{"step": 1, "loss": "tensor(3.5, device=\'cuda:0\')"},\n{"step": 3, "loss": 2},\n',
        '[\n{"step": 1, "loss": 3.5},\n{"step": 3, "loss": 2}\n]',
        '{"step": [1, 2, 3], "loss": [3.5, null, 2]}',
        '{"name": "first", "history": [{"step": 1, "loss": 3.5}, {"step": 3, "loss": 2}]}',
    ],
)
def test_records_in_their_usual_shapes(read, curves, text):
    log = read(text)
    assert curves(log) == {"loss": ("train_loss", [[1, 3.5], [3, 2]])}
    assert log.notes == ()


def test_the_first_line_of_a_live_file_is_enough(read, curves):
    assert curves(read('{"step": 1, "loss": 3.5}\n')) == {"loss": ("train_loss", [[1, 3.5]])}


def test_nested_and_labelled_records(read, curves):
    nested = '{"step": 1, "train": {"loss": 3}}\n{"step": 1, "val": {"loss": 4}}\n'
    assert curves(read(nested)) == {
        "train/loss": ("train_loss", [[1, 3]]),
        "val/loss": ("val_loss", [[1, 4]]),
    }
    labelled = '{"step": 1, "split": "train", "loss": 3}\n{"step": 1, "split": "val", "loss": nan}\n'
    assert curves(read(labelled)) == {
        "train loss": ("train_loss", [[1, 3]]),
        "val loss": ("val_loss", [[1, None]]),
    }


def test_a_line_broken_by_a_crash_is_named(read, curves):
    log = read('{"step": 1, "loss": 3}\n{"step": 2, "lo\n{"step": 2, "loss": 2}\n{"step": 3, "loss": 1.')
    assert curves(log)["loss"][1] == [[1, 3], [2, 2]]
    assert log.notes == (
        "Line 2 cannot be read and is left out.",
        "The last line is cut short and is left out.",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 2, "curve": [[0, 1]]}', "version 2"),
        ('{"curve": [[0, 1], [1]]}', "entry 2"),
        ('{"curve": [1, 2]}', "entry 1"),
        ('{"curve": [[null, 1]]}', "as its step"),
        ('{"curve": [[0, 1]], "x_axis": "hours"}', "hours"),
        ('{"curve": [[0, 1]], "checkpoints": [{"tag": "a"}]}', 'needs a "step"'),
        ('{"curve": []}', "no logged values"),
        ('{"log_history": []}', "no logged values"),
        ('{\n  "log_history": [\n    {"loss": 2', "still being written"),
        ('{"n_layer": 12}', "no list of steps"),
        ('{"step": [1, 2], "loss": [1]}', "differ in length"),
        ('{"loss": 1}\n{"loss": 2}', 'named "step"'),
        ('{"step": 1, "loss": 1}\n{"step": 2, "loss": "about 2"}', "line 2"),
    ],
)
def test_faults_are_named(read, text, cause):
    with pytest.raises(LogError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "text", ['{"curve": [[1, 3], [2, 2.5],\n],}', '{"step": 1, "loss": 3}\n{"step": 2, "loss": 2.5,}\n']
)
def test_a_comma_left_by_editing(read, text):
    assert read(text).main_loss.y.tolist() == [3, 2.5]
