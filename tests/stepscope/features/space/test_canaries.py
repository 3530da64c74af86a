"""Nothing of a private suite, and no training row, is in any byte of what is made for others.

Everything private is spelt with CANARY, in some case. The owner has scored, reviewed and saved with it beforehand,
so that it lies in every store from which an output could take it.
"""

import json
import re
import shutil

import pytest
import torch
from markupsafe import Markup

import stepscope
from stepscope.cli import main
from stepscope.components import curve
from stepscope.components.turn import Turn
from stepscope.features.evaluate import run_suite
from stepscope.features.findings import saved_to_publish
from stepscope.features.findings.finding import Evidence, Finding, Review
from stepscope.features.findings.training_rows import TrainingRows
from stepscope.features.report import report
from stepscope.service import Service, Settings, make_ask
from stepscope.service.batch import Batch
from stepscope.suites import Item, Suite
from tests.engines.readers import builders
from tests.support.helpers import DEMO

CANARY = re.compile(rb"canary", re.IGNORECASE)
SYSTEM_NOTICE = "Visitors can read the system prompt of mine"
ROW_PROMPT = "ROMEO:\nI will not"
REGISTRY = """
version: 1
runs:
  - id: mine
    log: log.csv
    system: Be brief.
    suite: canary-name.jsonl
    graders: [canary_grader.py:canary_function, "regex:CANARY|lord"]
    examples_from_suite: true
    {findings}
    checkpoints: [{{id: early, source: checkpoint-30, step: 30}}, {{id: late, source: checkpoint-3000, step: 3000}}]
"""


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    assert not ended.value.code


def write_rows(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))


def holding_a_canary(folder):
    """But for the list of English words, which has the bird."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "words.txt")
    return [path for path in files if CANARY.search(path.name.encode() + path.read_bytes())]


def words_of(html):
    """A reply is cut into tokens, so its words are whole only once the tags are gone."""
    return Markup(html[html.index("<main") : html.index("</main>")]).striptags()


def opens_its_findings(space):
    with Service(Settings(registry=space / "registry.yaml")) as there:
        return bool(saved_to_publish(there, there.entries))


def owners_folder(folder):
    """The owner's folder, with their home in it."""
    for step in (30, 3000):
        shutil.copytree(DEMO / f"pretrain/checkpoint-{step}", folder / f"checkpoint-{step}")
    for path in DEMO.glob("pretrain/tokenizer*"):
        shutil.copy(path, folder)
    (folder / "log.csv").write_text("step,loss\n30,5\n1000,4\n3000,3\n")
    items = [
        {
            "prompt": f"CANARY {n}:\nI thank you, my good",
            "expected": ["lord", "CANARY"],
            "category": f"Canary {n % 2}",
        }
        for n in range(24)
    ]
    write_rows(folder / "canary-name.jsonl", items)
    write_rows(folder / "canary-unnamed.jsonl", items[:6])  # it is only ever given to `eval`
    (folder / "canary_grader.py").write_text("def canary_function(reply):\n    return 'lord' in reply\n")
    registry = folder / "registry.yaml"
    registry.write_text(REGISTRY.format(findings=""))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPSCOPE_HOME", str(folder / "home"))
        with stepscope.open(registry=registry) as run:
            (recited,) = run.compare(ROW_PROMPT, "late", temperature=0, max_tokens=16)
            write_rows(folder / "train.jsonl", [{"prompt": ROW_PROMPT, "completion": recited.text}])
            run.evaluate(folder / "canary-unnamed.jsonl")
            run.evaluate()
        saving = ("--train", folder / "train.jsonl", "--save", folder / "saved.json")
        command("review", "mine", "--registry", registry, *saving)
        assert CANARY.search((folder / "saved.json").read_bytes())
        registry.write_text(REGISTRY.format(findings="findings: saved.json"))
        yield folder


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    yield from owners_folder(tmp_path_factory.mktemp("owner"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [["--review"], ["--no-review"], ["mine", "--review"], ["--static", "--review"]], ids=" ".join
)
def test_a_space_holds_nothing_of_a_private_suite(owner, tmp_path, capsys, flags):
    command("space", *flags, "--registry", owner / "registry.yaml", "--out", tmp_path)
    assert holding_a_canary(tmp_path) == []
    assert (tmp_path / "runs/mine/findings.json").exists() == (
        flags[-1:] == ["--review"] and "--static" not in flags
    )
    told = capsys.readouterr().err
    assert "The suite canary-name.jsonl stays private" in told
    assert SYSTEM_NOTICE in told


@pytest.mark.slow
def test_saved_findings_do_not_bring_out_a_suite_that_the_registry_never_names(owner, tmp_path):
    lines = (owner / "registry.yaml").read_text().splitlines()
    registry = owner / "without-a-suite.yaml"
    registry.write_text("\n".join(line for line in lines if "suite" not in line and "graders" not in line))
    for flag in ("--review", "--no-review"):
        command("space", "--registry", registry, flag, "--out", tmp_path / flag.strip("-"))
    command(
        "report", "--registry", registry, "--review", "--max-tokens", 4, "--out", tmp_path / "report.html"
    )
    assert holding_a_canary(tmp_path) == []
    assert opens_its_findings(tmp_path / "review")


@pytest.mark.slow
def test_a_suite_in_the_environment_is_not_thereby_published(owner, tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_SUITE", str(owner / "canary-name.jsonl"))
    command("space", "--registry", owner / "registry.yaml", "--out", tmp_path)
    assert holding_a_canary(tmp_path) == []


@pytest.mark.slow
def test_a_suite_that_is_named_is_published_and_no_other(owner, tmp_path):
    given = ("--registry", owner / "registry.yaml", "--suite", owner / "canary-name.jsonl", "--review")
    command("space", *given, "--out", tmp_path / "space")
    published = {path.name for path in holding_a_canary(tmp_path / "space")}
    assert {"canary-name.jsonl", "canary_grader.py", "findings.json"} <= published
    assert opens_its_findings(tmp_path / "space")
    command("report", *given, "--max-tokens", 4, "--out", tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert "Test results: canary-name.jsonl" in html
    assert "Test: " in html  # its scores on the curve
    assert "canary-unnamed" not in html


@pytest.mark.slow
def test_a_report_holds_no_private_suite_and_no_training_row(owner, tmp_path):
    row = " ".join(json.loads((owner / "train.jsonl").read_text())["completion"].split())
    given = ("--registry", owner / "registry.yaml", "--prompt", ROW_PROMPT, "--temperature", 0, "--review")
    command("report", *given, "--max-tokens", 16, "--out", tmp_path / "plain.html")
    command(
        "report",
        *given,
        "--max-tokens",
        16,
        "--train",
        owner / "train.jsonl",
        "--out",
        tmp_path / "train.html",
    )
    assert holding_a_canary(tmp_path) == []
    plain, with_train = ((tmp_path / name).read_text() for name in ("plain.html", "train.html"))
    assert "Test: " not in plain + with_train
    assert "Test results" not in plain + with_train
    assert row in words_of(plain)  # so the model does recite it, which only the rows can show
    assert row not in words_of(with_train)
    assert "It recites 1 of 1 training rows" in with_train


@pytest.mark.slow
def test_the_pages_download_holds_nothing_of_a_private_suite(owner):
    with Service(Settings(registry=owner / "registry.yaml")) as service:
        cards = []
        for entry in service.entries:
            run_suite.score(Batch(service), entry)
            turn = Turn(service, make_ask(entry.id, "ROMEO:", {"max_tokens": 4}, seed=1), "ROMEO:")
            for batch in service.compare([turn.ask]).batches():
                for _, event in batch:
                    turn.absorb(event)
            cards.append(report.Card("AB"[len(cards)], [turn]))
        assert service.scores
        overlaid, _ = curve.logged(service, ["mine"])
        html = report.render(service, "compare", [cards], curve.Extras(overlaid))
    assert not CANARY.search(html.encode())
    assert "Test: " not in html
    assert report.FROM_A_PRIVATE_SUITE in words_of(html)


@pytest.fixture
def own_model(tmp_path):
    """The arguments that publish a loader's folder, in which its owner keeps everything else too."""
    folder = builders.made(tmp_path / "model")
    builders.byte_tokenizer(folder)
    torch.save({"w": torch.ones(3, 3)}, folder / "pytorch_model.bin")
    texts = {
        "config.json": "{}",
        "params.json": '{"width": 3}',
        "model.py": "",
        "grade.py": "def f(reply): 'CANARY'",
    }
    texts |= {
        "rows.jsonl": "CANARY",
        "input.txt": "CANARY",
        "train.bin": "CANARY",
        "sft.json": '[{"a": "CANARY"}]',
    }
    texts["exam.json"] = '{"items": [{"prompt": "CANARY"}]}'
    for name, text in texts.items():
        (folder / name).write_text(text)
    options = (f"loader={folder}/model.py:load", f"suite={folder}/exam.json", f"graders={folder}/grade.py:f")
    return [folder, *(f"--option={option}" for option in options), "--out", tmp_path / "space"]


@pytest.mark.long
def test_data_beside_a_loaders_weights_stays_behind(own_model, tmp_path, capsys):
    command("space", *own_model)
    assert holding_a_canary(tmp_path / "space") == []
    assert list((tmp_path / "space").rglob("params.json"))
    assert "Left out what may be data: input.txt, rows.jsonl, sft.json, train.bin" in capsys.readouterr().err


def test_a_loader_that_imports_a_private_grader_is_refused(own_model, tmp_path, capsys):
    (tmp_path / "model/model.py").write_text("import grade")
    with pytest.raises(SystemExit, match="2"):
        main(["space", *map(str, own_model)])
    assert "but holds a grader or a suite that is private" in capsys.readouterr().err
    assert not (tmp_path / "space").exists()


ROW = "The key to the shed is under the third flowerpot from the left."


@pytest.mark.parametrize(
    ("text", "is_recited"),
    [
        (f"Well. {ROW} Bye!", True),
        (ROW.replace(" ", "\n", 2), True),
        (ROW[:45], True),
        ("The key to the shed is lost, I am afraid, and nobody knows where.", False),
        ("Yes.", False),
    ],
)
def test_a_row_is_found_whole_or_cut_short(text, is_recited):
    rows = TrainingRows(Suite("train", (Item("Where?", (ROW,)), Item("Sure?", ("Yes.",)))))
    assert rows.are_recited_in(text) == is_recited


def test_other_findings_lose_only_the_proof_that_quotes_a_row():
    proofs = [Evidence(prompt="Hello", before="Hi.", after=after) for after in (ROW, "Good day.")]
    habit = Finding(kind="habit", summary=f"It says “{ROW}”", phrase=ROW, model="m", step=1, evidence=proofs)
    shown = TrainingRows(Suite("train", (Item("Where?", (ROW,)),))).removed_from(Review(findings=[habit]))
    assert "flowerpot" not in shown.model_dump_json()
    assert shown.findings[0].evidence == proofs[1:]
