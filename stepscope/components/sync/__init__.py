"""Keep a browser's page and the server's state for it in agreement."""

from stepscope.components.sync.panel import DATA, PRIVATE, UPDATE_SECONDS, Block, Drawn, Panel
from stepscope.components.sync.view import Drawing, View, drawing
from stepscope.components.sync.visits import Job, Link, State, Visit, outcome

__all__ = [
    "DATA",
    "PRIVATE",
    "UPDATE_SECONDS",
    "Block",
    "Drawing",
    "Drawn",
    "Job",
    "Link",
    "Panel",
    "State",
    "View",
    "Visit",
    "drawing",
    "outcome",
]
