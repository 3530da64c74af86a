import contextlib
import io

import pytest

from stepscope.curves import locate


def test_build_nanogpt(read, curves):
    log = read("0 val 10.9500\n0 hella 0.2500\n0 train 10.955000\n1 train nan\nKilled\n2 train 9.500000\n")
    assert curves(log) == {
        "train": ("train_loss", [[0, 10.955], [1, None], [2, 9.5]]),
        "val": ("val_loss", [[0, 10.95]]),
        "hella": ("other", [[0, 0.25]]),
    }
    assert log.notes == ("Line 5 cannot be read and is left out.",)


def test_llmc_resumed(read, curves):
    text = "s:0 tel:11.0\ns:0 trl:11.5 lr:0.001\ns:1 eval:0.25\ns:1 trl:9.0 lr:0.002\ns:1 trl:-nan lr:0.002\n"
    assert curves(read(text)) == {
        "trl": ("train_loss", [[0, 11.5], [1, None]]),
        "tel": ("val_loss", [[0, 11]]),
        "eval": ("other", [[1, 0.25]]),
        "lr": ("other", [[0, 0.001], [1, 0.002]]),
    }


def test_nanogpt_console(read, curves):
    found = curves(
        read(
            "Overriding config with config/train_shakespeare_char.py:\n"
            "eval_interval = 250 # keep frequent\nmax_iters = 5000\ntokens per iteration will be: 16,384\n"
            "step 0: train loss 4.2874, val loss 4.2823\n"
            "\x1b[32miter 0: loss 4.2654, time 9421.35ms, mfu -100.00%\x1b[0m\n"
            "saving checkpoint to out\n"
            "iter 10: loss nan, time 31.20ms, mfu 3.10%\r\n"
        )
    )
    assert found == {
        "loss": ("train_loss", [[0, 4.2654], [10, None]]),
        "train loss": ("train_loss", [[0, 4.2874]]),
        "val loss": ("val_loss", [[0, 4.2823]]),
        "time": ("other", [[0, 9421.35], [10, 31.2]]),
        "mfu": ("other", [[0, -100], [10, 3.1]]),
    }


def test_nanochat_console(read, curves):
    log = read(
        "Total batch size 524,288 => gradient accumulation steps: 1\n"
        "Step 00000 | Validation bpb: 3.3013\n"
        "step 00000/21400 (0.00%) | loss: 11.090355 | lrm: 1.00 | dt: 487.18ms | tok/sec: 1,076,170\n"
        "step 00001 (0.01%) | loss: 10.817723 | lrm: 1.00 | dt: 487.18ms | tok/sec: 976,170 | epoch: 1\n"
        "Evaluating: hellaswag (0-shot, type: multiple_choice)... accuracy: 0.2500 | time: 1.20s\n"
        "Step 00001 | CORE metric: 0.0125\nMinimum validation bpb: 3.3013\n"
    )
    found = curves(log)
    assert found["loss"] == ("train_loss", [[0, 11.090355], [1, 10.817723]])
    assert found["Validation bpb"] == ("other", [[0, 3.3013]])
    assert found["CORE metric"] == ("other", [[1, 0.0125]])
    assert found["tok/sec"] == ("other", [[0, 1076170], [1, 976170]])
    assert "already smoothed" in log.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "Step 00010 | Validation loss: 3.000000\nStep 00010/00700 | Training loss: 2.500000| lrm: 1.000000\n",
        "validation loss: 3.0000\nstep    10 | loss: 2.500000 | lr 6.0000e-04 | norm: 1.2 | dt: 9.10ms\n",
        "val loss 3.000000\nstep   10/19560 | loss 2.500000 (+nanz)| norm 15.18 (+nanz)| 12.5 ms\n",
        "step:10/1770 val_loss:3.0000 train_time:12ms step_avg:nanms\nstep:10/1770 train_loss:2.5000\n",
        "2026-01-05 10:00:01,123 - INFO - step=10 loss=2.5\n2026-01-05 10:00:02,000 - [eval] step=10 loss=3\n",
        "[rank0] Epoch 1, Step [10/500], Loss: 2.5\n[rank0] Epoch 1, Step [10/500], Val Loss: 3.0\n",
        "\r 1%| | step 10: loss=9.0\r 1%| | step 10: loss=2.5\x1b[K\nstep 10: val_loss=3e0\n",
        '{\n  "lr": 0.001\n}\nstep 10 loss 2.5\nstep 10 val loss 3\n',
        "test.py: step 10 loss 2.5\nEvaluation at step 10: loss 3\n",
        "{'step': 10, 'loss': 2.5}\n{'step': 10, 'eval_loss': 3.0}\n",
    ],
)
def test_other_ways_to_print_a_loss(read, curves, text):
    losses = [curve for curve in curves(read(text)).values() if curve[0] != "other"]
    assert losses == [("train_loss", [[10, 2.5]]), ("val_loss", [[10, 3]])]


def test_names_that_differ_only_in_a_digit_stay_apart(read, curves):
    found = curves(read("step 1 acc_top1: 0.25\nstep 1 acc_top5: 0.75\n"))
    assert found == {"acc_top1": ("other", [[1, 0.25]]), "acc_top5": ("other", [[1, 0.75]])}


def trainer_output(stdout, stderr):
    """Drive the Trainer's own progress callback through 30 steps, with an evaluation at step 20."""
    from transformers.trainer_callback import ProgressCallback, TrainerState

    callback, state = ProgressCallback(), TrainerState(max_steps=30)
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        callback.on_train_begin(None, state, None)
        for state.global_step in range(1, 31):
            callback.on_step_end(None, state, None)
            epoch = {"epoch": state.global_step / 10}
            if state.global_step % 10 == 0:
                callback.on_log(None, state, None, logs={"loss": 60 / state.global_step, **epoch})
            if state.global_step == 20:
                callback.on_prediction_step(None, state, None, eval_dataloader=[0, 1])
                callback.on_log(None, state, None, logs={"eval_loss": 3.5, **epoch})
                callback.on_evaluate(None, state, None)
        callback.on_log(None, state, None, logs={"train_runtime": 1.5, "train_loss": 3.7, **epoch})
        callback.on_train_end(None, state, None)


def test_trainer_dicts_take_their_steps_from_the_progress_bar(read, curves):
    both = io.StringIO()
    trainer_output(both, both)
    assert curves(read(both.getvalue())) == {
        "loss": ("train_loss", [[10, 6], [20, 3], [30, 2]]),
        "eval_loss": ("val_loss", [[20, 3.5]]),
        "train_loss": ("other", [[30, 3.7]]),
        "train_runtime": ("other", [[30, 1.5]]),
    }


def test_trainer_dicts_far_from_their_bars_are_drawn_by_epoch(read, curves):
    stdout, stderr = io.StringIO(), io.StringIO()
    trainer_output(stdout, stderr)
    for text in (stdout.getvalue(), stderr.getvalue() + stdout.getvalue()):
        log = read(text)
        assert curves(log)["loss"][1] == [[1, 6], [2, 3], [3, 2]]
        assert (log.x_counts, locate(log, 2)) == ("epochs", None)


def test_trainer_dicts_with_a_coarse_epoch_lose_no_point(read, curves):
    log = read(
        "".join(f"{{'loss': {loss}, 'learning_rate': 5e-05, 'epoch': 0.0}}\n" for loss in (4.5, 4, 3.5))
    )
    assert (curves(log)["loss"][1], log.x_counts) == ([[1, 4.5], [2, 4], [3, 3.5]], "printed losses")
