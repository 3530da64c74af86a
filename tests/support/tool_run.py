"""The tool-calling run that scripts/train_tool_run.py makes."""

import json

from scripts.launching import ROOT

RUN = ROOT / "tests" / "runs" / "tools"
TOOLS = json.loads((RUN / "tools.json").read_text())
FIGURES = json.loads((RUN / "figures.json").read_text())  # by step, as tool_figures.py prints them
