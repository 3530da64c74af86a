"""Find, by its id, a text whose tokens the visitor can look at."""

import secrets
from typing import Protocol
from weakref import WeakValueDictionary


class Inspectable(Protocol):
    def card(self, index: int) -> str:
        """Return what the token lens shows for one token, as HTML."""


# By an id that cannot be guessed, for as long as something else keeps them.
inspectable: WeakValueDictionary[str, Inspectable] = WeakValueDictionary()


def register(text: Inspectable) -> str:
    key = secrets.token_urlsafe(12)
    inspectable[key] = text
    return key
