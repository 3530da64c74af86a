"""Take files from a visitor, and give files to one."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gradio as gr

from stepscope.components.sync import Panel, State

Upload = gr.UploadButton  # a file dropped on the nearest element of the class `drop-zone` comes to it too


@contextmanager
def deleting(paths: list[Path]) -> Iterator[None]:
    try:
        yield
    finally:
        for path in paths:
            path.unlink(missing_ok=True)


def name_of(path: Path) -> str:
    return re.sub(r"[\0-\x1f]", "", path.name)[-60:]


def download_button(
    panel: Panel[Any], label: str, name: str | Callable[[Any], str], make: Callable[[Any], bytes]
) -> Any:
    """Lay out a button whose file is made from the panel's state, after all that the visitor did before pressing it.

    The file goes in the answer itself, so that nothing is written to disk for anyone else to find.
    """

    def download(state: State) -> None:
        content = base64.b64encode(make(state)).decode()
        state.visit.reserve(len(content))
        state.effects["download"] = {"name": name(state) if callable(name) else name, "content": content}

    button = gr.Button(label, size="md", elem_classes="download")
    panel.on(button.click, download)
    return button
