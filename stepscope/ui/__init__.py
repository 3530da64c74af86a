"""The page, and its pieces for a `gr.Blocks` of your own. docs/blocks.md shows how to use them."""

from stepscope.components.available import checkpoint_choices
from stepscope.components.live import ChatPane, ExpertMap, Telemetry, TokenHeatMap, TrainingCurve
from stepscope.features.blind.page import Blind
from stepscope.features.compare.page import Compare
from stepscope.features.diff.page import Diff
from stepscope.features.evaluate.page import Evaluate
from stepscope.features.experts.page import Experts
from stepscope.features.findings.page import Findings
from stepscope.features.timeline.page import Timeline
from stepscope.ui.page import Page, start
from stepscope.ui.theme import theme
