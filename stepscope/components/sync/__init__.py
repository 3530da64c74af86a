"""Keep a browser's page and the server's state for it in agreement. docs/sync.md has the protocol."""

from stepscope.components.sync.driver import Block, Drawn
from stepscope.components.sync.exchange import UPDATE_SECONDS
from stepscope.components.sync.panel import Panel
from stepscope.components.sync.state import Job, State
from stepscope.components.sync.view import Drawing, View, drawing, scripted
from stepscope.components.sync.visit import Link, Visit
from stepscope.components.sync.wiring import DATA

__all__ = [
    "DATA",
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
    "scripted",
]
