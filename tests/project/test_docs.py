"""The manual agrees with the code: its links, flags, variables and terms, and the output that it shows."""

import re

import pytest
import typer

from scripts.launching import ROOT
from stepscope.cli import app
from stepscope.components.glossary import TERMS
from stepscope.service.settings import EnvSettings
from tests.support.commands import stepscope
from tests.support.manual import DOCS, examples, not_printed

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.long
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\(([\w-]+\.md)", (DOCS / "index.md").read_text()))
    assert listed == {page.name for page in DOCS.glob("*.md")} - {"index.md"}


def test_every_command_in_the_manual_has_the_flags_that_it_is_given():
    unknown = []
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for name, rest in re.findall(r"(?m)(?:^|[`/]|\$ |  )stepscope ([a-z]+) ([^`\n]*)", page.read_text()):
            flags = {flag for one in COMMANDS[name].params for flag in one.opts + one.secondary_opts}
            given = set(re.findall(r"(?<!\S)--[a-z-]+", rest))
            unknown += [f"{page.name}: {name} {flag}" for flag in given - flags - {"--help"}]
    assert unknown == []


def test_the_commands_page_lists_every_command():
    listed = re.findall(r"(?m)^\| \[`(\w+)`\]", (DOCS / "cli.md").read_text())
    assert sorted(listed) == sorted(COMMANDS)


def variables_in_the_code():
    found = {f"STEPSCOPE_{name.upper()}" for name in EnvSettings.model_fields}
    for command in COMMANDS.values():
        for parameter in command.params:
            names = parameter.envvar or []
            found.update([names] if isinstance(names, str) else names)
    app_files = [*ROOT.glob("stepscope/**/*.py"), *ROOT.glob("engines/**/*.py")]
    for file in [*app_files, ROOT / "run", ROOT / "deploy/modal_app.py"]:
        source = file.read_text()
        found.update(re.findall(r"\bSTEPSCOPE_[A-Z][A-Z_]*", source))
        found.update(re.findall(r'environ\.get\("(\w+)"', source))
        found.update(re.findall(r'environ\["(\w+)"\](?! =)', source))
        found.update(re.findall(r'"(\w+)" (?:not )?in os\.environ', source))
        found.update(re.findall(r'"((?:HF|HUGGINGFACE|TRANSFORMERS)_[A-Z_]+)"(?!:)', source))
    return found


def test_troubleshooting_lists_every_variable_and_none_of_ours_that_is_gone():
    _, _, section = (DOCS / "troubleshooting.md").read_text().partition("\n## Environment variables")
    first_cells = " ".join(re.findall(r"(?m)^\| (.*?) \|", section))
    listed, in_code = set(re.findall(r"`([A-Z_]+)`", first_cells)), variables_in_the_code()
    assert in_code - listed == set()
    assert {name for name in listed - in_code if name.startswith("STEPSCOPE_")} == set()


def test_the_glossary_has_every_term_that_the_page_explains():
    comments = re.findall(r"<!-- page: (.*?) -->", (DOCS / "glossary.md").read_text())
    assert sorted(", ".join(comments).split(", ")) == sorted(TERMS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "example",
    [*examples("cli.md"), *examples("registry.md"), *examples("logs.md")],
    ids=lambda example: example.command,
)
def test_a_command_prints_what_its_page_shows(example):
    done = stepscope(*example.words[1:])
    assert done.returncode == 0, done.stderr
    assert not_printed(example, done.stdout) == []
