"""Read the commands of a page in docs/, each with the output that the page shows for it."""

import re
import shlex
from dataclasses import dataclass

from scripts.launching import ROOT

DOCS = ROOT / "docs"


@dataclass(frozen=True)
class Example:
    command: str
    output: str

    @property
    def words(self):
        return shlex.split(self.command)


def examples(page):
    """List each line of a `console` block that begins with "$ ", with the lines that follow it."""
    found = []
    for block in re.findall(r"```console\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        for example in re.split(r"(?m)^\$ ", block)[1:]:
            command, _, output = example.partition("\n")
            found.append(Example(command, output))
    return found


def not_printed(example, printed):
    """List what the page shows that was not printed. "…" stands for anything, and figures and spacing may differ."""

    def shape(text):
        return re.sub(r"\d[\d.,]*(e-\d+)?", "0", " ".join(text.split()))

    return [part for part in re.split(r"[…\n]", example.output) if shape(part) not in shape(printed)]
