"""Event files as torch's and TensorBoard's own writers leave them."""

import pytest

from stepscope.curves import LogError, choose_log, locate, read_log


def write(folder, scalars, **options):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder) as writer:
        for tag, points in scalars.items():
            for step, value in points:
                writer.add_scalar(tag, value, step, **options)
    return max(folder.glob("*tfevents*"))


@pytest.mark.parametrize("options", [{}, {"new_style": True}, {"new_style": True, "double_precision": True}])
def test_a_trainers_file(tmp_path, read, curves, options):
    scalars = {
        "train/loss": [[0, 4.5], [10, float("nan")], [20, 2.25]],
        "train/epoch": [[20, 1]],
        "eval/loss": [[20, 2.5]],
        "train/train_loss": [[20, 3.25]],
    }
    assert curves(read(write(tmp_path / "run", scalars, **options).read_bytes())) == {
        "train/loss": ("train_loss", [[0, 4.5], [10, None], [20, 2.25]]),
        "eval/loss": ("val_loss", [[20, 2.5]]),
        "train/train_loss": ("other", [[20, 3.25]]),
    }


def test_scalars_as_tensorflow_2_writes_them(tmp_path, curves):
    from tensorboard.summary import Writer

    for split, loss in (("train", 2.5), ("validation", 3.0)):
        writer = Writer(str(tmp_path / split))
        writer.add_scalar("epoch_loss", loss, step=4)
        writer.close()
    log = read_log(tmp_path)
    assert curves(log) == {
        "train/epoch_loss": ("train_loss", [[4, 2.5]]),
        "validation/epoch_loss": ("val_loss", [[4, 3]]),
    }
    assert log.x_counts == "epochs"


def test_only_scalars_are_kept(tmp_path, curves):
    import numpy as np
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        writer.add_text("loss notes", "2.5", 1)
        writer.add_histogram("loss spread", np.arange(9), 1)
        writer.add_scalars("loss", {"train": 2.5, "val": 3.0}, 1)
    assert curves(read_log(tmp_path)) == {
        "loss_train/loss": ("train_loss", [[1, 2.5]]),
        "loss_val/loss": ("val_loss", [[1, 3]]),
    }


def test_a_live_file_cut_anywhere_in_its_last_record(tmp_path, read, curves):
    data = write(tmp_path / "run", {"loss": [[1, 4], [2, 3], [3, 2]]}).read_bytes()
    for missing in range(1, 40):
        log = read(data[:-missing])
        assert curves(log)["loss"][1] == [[1, 4], [2, 3]]
        assert "cut short" in log.notes[0]


def test_a_damaged_value_is_never_drawn(tmp_path, read, curves):
    data = write(tmp_path / "run", {"loss": [[1, 4], [2, 3], [3, 2]]}).read_bytes()
    log = read(data.replace(b"\x15\x00\x00\x40\x40", b"\x15\x00\x00\x40\x44"))  # 3.0 becomes 768.0
    assert curves(log)["loss"][1] == [[1, 4], [3, 2]]
    assert "checksum" in log.notes[0]


@pytest.mark.parametrize("second", ["runs/Jan01", "runs/Jan02"])
def test_a_resumed_run_is_joined(tmp_path, curves, second):
    first = write(tmp_path / "runs/Jan01", {"train/loss": [[10, 5], [20, 4], [30, 9], [40, 9]]})
    write(tmp_path / second, {"train/loss": [[30, 3], [40, 2], [50, 1]]})
    write(tmp_path / second, {"eval/loss": [[50, 1.5]]})
    write(tmp_path / "runs/Jan03", {})
    first.with_name(f"._{first.name}").write_bytes(b"\x00\x05\x16\x07 Mac OS X")
    chosen = choose_log(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*tfevents*"))
    assert chosen == "runs"
    assert curves(read_log(tmp_path / chosen)) == {
        "train/loss": ("train_loss", [[10, 5], [20, 4], [30, 3], [40, 2], [50, 1]]),
        "eval/loss": ("val_loss", [[50, 1.5]]),
    }


def test_separate_runs_stay_separate(tmp_path, curves):
    write(tmp_path / "small", {"loss": [[10, 5], [20, 4]]})
    write(tmp_path / "test-large", {"loss": [[15, 3], [30, 2]]})
    log = read_log(tmp_path)
    assert curves(log) == {
        "small - loss": ("train_loss", [[10, 5], [20, 4]]),
        "test-large - loss": ("train_loss", [[15, 3], [30, 2]]),
    }
    assert locate(log, 20) is None
    assert "several runs" in log.notes[0]


def test_a_file_with_no_scalars(tmp_path):
    with pytest.raises(LogError, match="no logged values"):
        read_log(write(tmp_path, {}))


def test_records_read_by_position_agree_with_protobuf(tmp_path, curves):
    steps = [0, 1, *(2**bits + more for bits in (7, 14, 21, 28, 35) for more in (-1, 0, 77))]
    scalars = {tag: [[step, n / 4] for n, step in enumerate(steps)] for tag in ("a", "b", "ends in \x15")}
    assert curves(read_log(write(tmp_path, scalars))) == {tag: ("other", xy) for tag, xy in scalars.items()}
