"""How a batch is run: for whom, in what portions, and where its answers go."""

import threading
from dataclasses import dataclass, field

from stepscope.service.batch.store import AnswerStore, Store
from stepscope.service.service import Service


@dataclass(frozen=True)
class Options:
    service: Service
    store: Store = field(default_factory=AnswerStore)
    at_once: int = 12  # requests between two saves, and so the most that a stop can lose
    visitor: str = ""  # whom the work counts against, and who must see no path. The owner has no name.
    cancel: threading.Event = field(default_factory=threading.Event)
    gives_way: bool = False  # nobody waits for it, so it stops as soon as a visitor wants any model
    evicts: bool = True  # it may take the place of a model that a visitor has lately used
    fresh: bool = False  # it runs again what is already stored
    widens_context: bool = False  # it loads a model with the context that a request turns out to need
    waits_for_check: bool = True  # or else it answers first, and stores when the verdict comes
    # Those needed so far, so that the next checkpoint is loaded only once.
    needed_contexts: set[int] = field(default_factory=set)
