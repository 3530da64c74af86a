"""A suite of prompts over checkpoints: measure it, grade it, sum it up and export it."""

from stepscope.features.evaluate import bootstrap, charts, labels, run_suite, summary
from stepscope.features.evaluate.bootstrap import Interval
from stepscope.features.evaluate.evaluation import EvaluatedCheckpoint, Evaluation
from stepscope.features.evaluate.metrics import Metric
from stepscope.features.evaluate.past import stored_evaluations
from stepscope.features.evaluate.result import Result
from stepscope.features.evaluate.scores import Graders, SuiteScores, evaluate
from stepscope.features.evaluate.summary import CONFIDENCE
from stepscope.features.evaluate.terminal import exit_by

__all__ = [
    "CONFIDENCE",
    "EvaluatedCheckpoint",
    "Evaluation",
    "Graders",
    "Interval",
    "Metric",
    "Result",
    "SuiteScores",
    "bootstrap",
    "charts",
    "evaluate",
    "exit_by",
    "labels",
    "run_suite",
    "stored_evaluations",
    "summary",
]
