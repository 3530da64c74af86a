"""Take a visitor's edit of a field, which may have crossed a change that the server made to the same field."""

from typing import Any

import gradio as gr
from pydantic import FiniteFloat, TypeAdapter

from stepscope.components.sync.messages import Edit
from stepscope.service.requests import checked_text

_TYPES: dict[type, TypeAdapter[Any]] = {
    gr.Slider: TypeAdapter(FiniteFloat | None),
    gr.Checkbox: TypeAdapter(bool),
    gr.CheckboxGroup: TypeAdapter(list[str]),
}
_TEXT = TypeAdapter(str)


def value_after(field: Any, edit: Edit, current: Any) -> Any:
    """Give the field's value after this edit. `current` is the one that the server has.

    It raises pydantic's `ValidationError` for a value that this kind of field cannot have.
    """
    now = edit.now
    if isinstance(now, str):
        now = checked_text(now, "text")
    now = _TYPES.get(type(field), _TEXT).validate_python(now)
    if isinstance(field, gr.Textbox) and isinstance(edit.was, str):
        return merge_text(edit.was, now, current or "")
    if isinstance(field, gr.CheckboxGroup) and isinstance(edit.was, list):
        return merge_ticks(edit.was, now, current or [])
    return now


def merge_text(was: str, now: str, current: str) -> str:
    """Keep what was typed after a message that the server has since taken out of the box, without that message.

    In any other clash the visitor's text wins.
    """
    if was.endswith(current):
        taken = was.removesuffix(current)
        return now.removeprefix(taken)
    return now


def merge_ticks(was: list[str], now: list[str], current: list[str]) -> list[str]:
    """Tick and untick, in the server's list, the boxes that the visitor ticked and unticked."""
    if was == current:
        return now
    kept = [value for value in current if value in now or value not in was]
    added = [value for value in now if value not in was and value not in current]
    return [*kept, *added]
