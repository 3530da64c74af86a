import json

import pytest

from stepscope.curves import Place, locate

TABLE = "step,loss,lr,tokens_seen\n100,4,0.5,1000\n200,3,0.25,2000\n300,nan,0.25,3000\n400,2,0.125,4000\n"


@pytest.mark.parametrize(
    ("step", "tokens", "place"),
    [
        (200, None, Place(200, 3, 2000, 3, None, None, 0.25)),
        (150, None, Place(150, 3.5, 1500, 3.5, None, None, 0.375)),
        (None, 2000, Place(200, 3, 2000, 3, None, None, 0.25)),
        (300, None, Place(300, 2.5, 3000, None, None, None, 0.25)),  # in a gap
        (450, None, Place(450, 2, None, 2, None, None, 0.125)),  # saved after the last logged step
        (0, None, Place(0, 4, None, None, None, None, None)),  # before the first
        (900, None, None),
        (None, None, None),
    ],
)
def test_on_a_curve_by_step(read, step, tokens, place):
    assert locate(read(TABLE), step, tokens) == place


def test_on_a_curve_by_tokens(read):
    document = {"x_axis": "tokens_seen", "curve": [[0, 5], [1000, 3], [2000, 2]]}
    bare = read(json.dumps(document))
    assert locate(bare, 10) is None
    assert locate(bare, 10, 1000) == Place(1000, 3, 1000, 3, None, None, None)

    totals = read(json.dumps(document | {"total_steps": 20, "total_tokens": 2000}))
    assert locate(totals, 5) == Place(500, 4, 500, 4, None, None, None)

    marks = [{"step": 10, "tokens_seen": 1000, "loss": 3.25, "lr": 0.5}, {"step": 20, "tokens_seen": 2000}]
    marked = read(json.dumps(document | {"checkpoints": marks}))
    assert locate(marked, 10) == locate(marked, None, 1000) == Place(1000, 3, 1000, 3.25, None, None, 0.5)
    assert locate(marked, 15).x == 1500


def test_a_log_with_no_finite_loss_places_nothing(read):
    assert locate(read("step,loss\n1,nan\n"), 1) is None
    assert locate(read("step,accuracy\n1,0.5\n"), 1) is None
