"""The whole page as a `gr.Blocks`, for `Run.ui`."""

import os
from typing import Any

import gradio as gr

from stepscope.service import Service
from stepscope.ui.page import Page
from stepscope.ui.theme import theme


class App(gr.Blocks):
    def __init__(self, service: Service) -> None:
        super().__init__(
            title=service.registry.title or "Stepscope", fill_width=True, analytics_enabled=False
        )
        self._is_inside = gr.context.Context.root_block is not None
        with self:
            Page(service)

    def render(self) -> Any:
        """Lay it out, unless it was made inside another Blocks and so is there already."""
        return self if self._is_inside else super().render()

    def launch(self, *arguments: Any, **options: Any) -> Any:
        """Launch it with our theme, which fetches no font, and room for two panes in a notebook.

        On Colab, Gradio would make a public link unasked, and this page shows the owner's private suite.
        """
        defaults = {
            "theme": theme(),
            "height": 900,
            "share": os.environ.get("GRADIO_SHARE", "").lower() == "true",
        }
        return super().launch(*arguments, **defaults | options)
