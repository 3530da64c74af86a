"""Run against run: which is better, whether that is more than luck, and what else differs. No model runs here."""

from stepscope.features.findings.versus.comparing import best_of_all, compare
from stepscope.features.findings.versus.entrants import entrants_of

__all__ = ["best_of_all", "compare", "entrants_of"]
