"""Describe what a browser sends in one exchange. assets/page/sync/channel.js writes it."""

from typing import Any

from pydantic import BaseModel, Field

MAX_LINK = 1_000_000  # characters


class Edit(BaseModel):
    """The visitor changed one field from `was` to `now`."""

    was: Any = None
    now: Any = None


class PanelOpened(BaseModel):
    """A panel has come on screen. This is what the browser kept of it from before a reload."""

    saved: str = ""  # its link, for a server that has forgotten the visit
    drafts: dict[str, str] = {}  # what was typed in its text fields, by field


class Event(BaseModel):
    """One thing that happened in the browser. Events are numbered from 1, in the order in which they happened."""

    number: int
    panel: str
    link: str = ""  # the page was loaded from this link to the panel
    opening: PanelOpened | None = None
    edits: dict[str, Edit] = {}  # by field; they come before the action
    action: int | None = None  # its place among the panel's actions
    given: Any = None


class SyncRequest(BaseModel):
    """Everything that the server has not yet confirmed, and which draw the browser has."""

    key: str = Field(min_length=16, max_length=64)  # of the visit
    copy_of: str = Field("", max_length=64)  # the key of the browser tab that this one duplicates
    load: int  # when the page was loaded; a visit belongs to its latest load
    browser: str = Field(pattern=r"^\w{1,64}$")
    root: str = Field(max_length=2000)
    drawn: int = 0
    showing: list[str] = Field([], max_length=100)  # the panels that are on screen
    events: list[Event] = Field([], max_length=200)
