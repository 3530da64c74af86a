"""A mixture of experts' routing, and what a large model would take to run."""

__all__ = ["approval"]  # it needs Gradio, so only a page imports it
