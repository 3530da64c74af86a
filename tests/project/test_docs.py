import re
import shlex

import pytest

from scripts.launching import ROOT
from tests.support.commands import stepscope

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = re.findall(r"^stepscope (.*)$", (ROOT / "docs/cli.md").read_text(), re.MULTILINE)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)$", prose(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    assert {page.name for page in PAGES[1:]} == set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text()))


@pytest.mark.parametrize("command", COMMANDS)
def test_the_commands_page_runs(command):
    done = stepscope(*shlex.split(command))
    assert done.returncode == 0 and done.stdout, done.stderr
