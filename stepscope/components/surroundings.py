"""All that a model is given besides a prompt, and how a link holds it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engines.errors import UserError
from engines.events import Message
from engines.tools.spelling import UNLISTED, message_json
from stepscope.service.requests import checked_messages, checked_tools


@dataclass(frozen=True)
class Surroundings:
    earlier: tuple[Message, ...] = ()  # the turns before the prompt
    later: tuple[Message, ...] = ()  # the tool calls that followed it, and their results
    tools: str | None = None  # None leaves a checkpoint with its run's own

    def around(self, prompt: str) -> list[dict[str, Any]]:
        """List the whole conversation."""
        return [message_json(turn) for turn in (*self.earlier, Message("user", prompt), *self.later)]

    def for_link(self) -> str:
        earlier, later = (list(map(message_json, turns)) for turns in (self.earlier, self.later))
        if later or self.tools is not None:
            return json.dumps({"earlier": earlier, "later": later, "tools": self.tools}, ensure_ascii=False)
        return json.dumps(earlier, ensure_ascii=False) if earlier else ""

    @classmethod
    def from_link(cls, text: str) -> "Surroundings":
        """Read what `for_link` wrote. A damaged link has none."""
        with suppress(ValueError, RecursionError, UserError):
            given = json.loads(text)
            parts = given if isinstance(given, dict) else {"earlier": given}
            earlier, later = (
                checked_messages(parts[name]) if parts.get(name) else () for name in ("earlier", "later")
            )
            tools = parts.get("tools")
            return cls(earlier, later, tools if tools in (None, UNLISTED) else checked_tools(tools))
        return cls()
