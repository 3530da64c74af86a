"""One prompt through several checkpoints, side by side, beside the training curve."""

from stepscope.features.compare.replies import Replies, replies_to

__all__ = ["Replies", "chats", "replies_to"]  # `chats` needs Gradio, so only a page imports it
