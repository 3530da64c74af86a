"""Run a suite of prompts over checkpoints: read it, measure, store, sum up and export."""

from stepscope.service.evaluation.running import Checkpoint, Evaluation
from stepscope.service.evaluation.summary import stored_evaluations, summarise
