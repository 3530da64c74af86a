"""A suite of prompts over checkpoints: measure it, grade it, sum it up and export it."""

from stepscope.features.evaluate import charts, run_suite
from stepscope.features.evaluate.evaluation import Checkpoint, Evaluation
from stepscope.features.evaluate.metrics import Metric
from stepscope.features.evaluate.past import stored_evaluations
from stepscope.features.evaluate.result import Result
from stepscope.features.evaluate.scores import Scores, evaluate
from stepscope.features.evaluate.summary import CONFIDENCE

__all__ = [
    "CONFIDENCE",
    "Checkpoint",
    "Evaluation",
    "Metric",
    "Result",
    "Scores",
    "charts",
    "evaluate",
    "run_suite",
    "stored_evaluations",
]
