import json

from tests.support.commands import stepscope


def test_json_has_every_point_and_null_for_a_gap(tmp_path):
    (tmp_path / "a.csv").write_text("step,loss,précision\n1,3.5,0.25\n2.5,NaN,\n3,0,\n", "utf-8")
    assert json.loads(stepscope("curves", tmp_path / "a.csv", "--json").stdout)["series"] == [
        {"name": "loss", "role": "train_loss", "x_axis": "step", "points": [[1, 3.5], [2.5, None], [3, 0]]},
        {"name": "précision", "role": "other", "x_axis": "step", "points": [[1, 0.25]]},
    ]


def test_a_mistake_exits_2_with_one_line(tmp_path):
    failed = stepscope("curves", tmp_path / "absent.csv")
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (2, "", 1)
