"""Our errors, as gradio_client shows them."""

from collections.abc import Iterator
from contextlib import contextmanager

import gradio as gr

from engines.errors import UserError
from stepscope.service.privacy import without_paths


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise gr.Error(without_paths(str(error)), print_exception=False) from None
