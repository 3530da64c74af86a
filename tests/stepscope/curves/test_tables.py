import gzip

import pytest

from stepscope.curves import LogError, locate

CLEAN = "step,loss,val_loss\n500,3.25,\n1000,2.125,2.5\n1500,nan,\n"
EXPECTED = [("train_loss", [[500, 3.25], [1000, 2.125], [1500, None]]), ("val_loss", [[1000, 2.5]])]
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'step,loss,val_loss\n500,"3,25",\n1000,"2,125","2,5"\n1500,NaN,\n',
    "thousands": 'step,loss,val_loss\n500,3.25,\n"1,000",2.125,2.5\n"1,500",inf,\n',
    "German thousands": "step;loss;val_loss\n500;3,25;\n1.000;2,125;2,5\n1.500;#NUM!;\n",
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-le"),
    "Windows-1252 title": f"Modèle, première étape\n\n{CLEAN}".encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "other case": CLEAN.upper(),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "no final newline": CLEAN.rstrip(),
    "header again": CLEAN.replace("1500", "step,loss,val_loss\n1500"),
    "total row": CLEAN + "Total,5.375,2.5\n",
    "summed steps": ",step,loss,val_loss\n,500,3.25,\n,1000,2.125,2.5\n,1500,nan,\nTotal,3000,5,2\n",
    "newest first": "step,loss,val_loss\n1500,nan,\n1000,2.125,2.5\n500,3.25,\n",
    "index column": ",step,loss,val_loss\n0,500,3.25,\n1,1000,2.125,2.5\n2,1500,nan,\n",
    "notebook": "Step\tTraining Loss\tValidation Loss\n500\t3.25\tNo log\n1000\t2.125\t2.5\n1500\tnan\t\n",
    "aligned": "# step  loss   val_loss\n500   3.25   -\n1000  2.125  2.5\n1500  nan    -\n",
    "Markdown": "| step | loss | val_loss |\n|-|-|-|\n| 500 | 3.25 | |\n|1000|2.125|2.5|\n|1500|nan||\n",
    "wide digits": CLEAN.replace("3.25", "３．２５"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, curves, how):
    assert list(curves(read(SAVED[how])).values()) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('step,loss\n1,"2,125"\n2,"1,875"\n', "decimals or thousands"),
        ("step,loss\n1,2,5\n2,1,75\n", "line 2 has 3 cells"),
        ("Run 1\nstep,loss\n1,2.5\n2,about 2\n", "line 4 has 'about 2'"),
        ("step,loss\n1,2.5\nstep,lr,loss\n2,0.1,2\n", "line 3 starts a second table"),
        ("step,loss\n", "no logged values"),
        ("time,loss\n1,2.5\n", 'named "step"'),
        ("1,2.5\n2,2.25\n", "add a header row"),
        ('"Name","State","iter","train/loss"\n"a","finished","10","2.5"\n', "table of runs"),
        ('"Relative Time","a - loss","a - loss__MIN"\n"1.5","2","2"\n', "x axis is Relative Time"),
    ],
)
def test_what_cannot_be_read_for_certain_is_named(read, text, cause):
    with pytest.raises(LogError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("header", "roles"),
    [
        ("train_loss_step,train_loss_epoch", ["train_loss", "other"]),
        ("train_loss_epoch,train_acc", ["train_loss", "other"]),
        ("val_loss_epoch,val_loss_step", ["val_loss", "other"]),
        ("loss,aux_loss,avg_loss,loss_scale", ["train_loss", "other", "other", "other"]),
        ("small_loss,large_loss", ["train_loss", "train_loss"]),
        ("Loss/train,Loss/test,best_val_loss,val_bpb", ["train_loss", "val_loss", "other", "other"]),
        ("trainLoss,valLoss,glossary", ["train_loss", "val_loss", "other"]),
    ],
)
def test_roles(read, curves, header, roles):
    row = ",1.5" * len(roles)
    found = curves(read(f"step,{header}\n1{row}\n2{row}\n"))
    assert [found[name][0] for name in header.split(",")] == roles


def test_lightning_rows_are_sparse(read, curves):
    text = (
        "epoch,epoch_time,step,train_loss,val_loss\r\n0,,49,3.5,\r\n0,,49,,3.75\r\n0,8.5,49,,\r\n1,,99,3,\r\n"
    )
    log = read(text)
    assert curves(log) == {
        "train_loss": ("train_loss", [[49, 3.5], [99, 3]]),
        "val_loss": ("val_loss", [[49, 3.75]]),
        "epoch_time": ("other", [[49, 8.5]]),
    }
    assert log.notes == ()


def test_a_resumed_run_abandons_what_it_goes_back_over(read, curves):
    log = read("step,loss\n10,5\n20,4\n30,9\n40,9\n50,9\n30,3\n40,2\n")
    assert curves(log)["loss"][1] == [[10, 5], [20, 4], [30, 3], [40, 2]]
    assert "replace 3 earlier points" in log.notes[0]


def test_a_step_that_restarts_each_epoch_is_no_resumed_run(read, curves):
    log = read("epoch,step,loss\n0,0,5\n0,1,4\n1,0,3\n1,1,2\n")
    assert curves(log)["loss"][1] == [[0, 5], [1, 4], [2, 3], [3, 2]]


def test_the_x_axis_is_the_best_counter_there_is(read):
    assert read("tokens,loss\n512,3\n1024,2\n").series[0].x_axis == "tokens"
    assert read("step,global_step,loss\n1,8,3\n2,16,2\n").series[0].x.tolist() == [8, 16]
    by_epoch = read("epoch,loss\n0,3\n1,2\n")
    assert (by_epoch.x_counts, locate(by_epoch, 1)) == ("epochs", None)


def test_one_row_per_value(read, curves):
    assert curves(read("run,step,tag,value\na,1,loss,3\nb,1,loss,4\na,1,eval/acc,0.5\n")) == {
        "a - loss": ("train_loss", [[1, 3]]),
        "b - loss": ("train_loss", [[1, 4]]),
        "a - eval/acc": ("other", [[1, 0.5]]),
    }


@pytest.mark.parametrize(
    "text",
    [
        "name,step,loss\n1,10,3\n2,10,4\n",
        '{"seed": 1, "step": 10, "loss": 3}\n{"seed": 2, "step": 10, "loss": 4}\n',
    ],
)
def test_runs_in_one_column_do_not_replace_each_other(read, curves, text):
    assert curves(read(text)) == {
        "1 - loss": ("train_loss", [[10, 3]]),
        "2 - loss": ("train_loss", [[10, 4]]),
    }


def test_wandb_judges_the_metric_and_not_the_runs_name(read, curves):
    titles = ["Step", "val-loss - acc", "val-loss - acc__MIN", "test - train/loss", "test - _step"]
    text = ",".join(f'"{title}"' for title in titles) + '\n"0","0.5","0.5","3","0"\n"1","","","2","1"'
    log = read(text)
    assert curves(log) == {
        "test - train/loss": ("train_loss", [[0, 3], [1, 2]]),
        "val-loss - acc": ("other", [[0, 0.5]]),
    }
    assert locate(log, 1) is None
    assert "logging calls" in log.notes[0]
    assert locate(read(text.replace('"Step"', '"train/global_step"')), 1).y == 2


def test_a_wandb_export_whose_titles_were_tidied_into_words(read, curves):
    log = read("Step,Test   Loss,Test   Loss Min,Test   Loss Max\n0,3,3,3\n1,2,2,2\n")
    assert curves(log) == {"Test - Loss": ("train_loss", [[0, 3], [1, 2]])}
    assert len(read("step,loss,loss min,loss max\n0,3,2,4\n").series) == 3


@pytest.mark.parametrize(
    ("file_name", "name", "role"),
    [
        ("run-Jan05_host-tag-train_loss.csv", "train_loss", "train_loss"),
        ("run-.-tag-eval_loss (1).csv", "eval_loss", "val_loss"),
        ("run-fit_validation-tag-epoch_loss.csv", "epoch_loss", "val_loss"),
        ("run-low_loss-tag-accuracy.csv", "accuracy", "other"),
        ("loss.csv", "loss", "train_loss"),
        ("download.csv", "download", "other"),
    ],
)
def test_tensorboard_csv_is_named_by_its_file(read, curves, file_name, name, role):
    log = read("Wall time,Step,Value\r\n1700000000.5,7,2.5\r\n1700000001.5,9,2\r\n", file_name)
    assert curves(log) == {name: (role, [[7, 2.5], [9, 2]])}


def test_an_exponent_that_a_spreadsheet_left_alone_decides_no_other_column(read, curves):
    found = curves(read("step;loss;val_loss;lr\n1;5,5;4,200;6.0e-04\n"))
    assert [points for _, points in found.values()] == [[[1, 5.5]], [[1, 4.2]], [[1, 6e-4]]]
