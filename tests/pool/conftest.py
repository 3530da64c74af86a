from contextlib import ExitStack

import pytest

from stepscope.service import Service, Settings


@pytest.fixture
def service(monkeypatch):
    """Makes real services, on the shipped registry unless told otherwise. Capitals are variables."""
    with ExitStack() as stack:

        def make(**settings):
            for name in [name for name in settings if name.isupper()]:
                monkeypatch.setenv(f"STEPSCOPE_{name}", str(settings.pop(name)))
            return stack.enter_context(Service(Settings(**settings)))

        yield make
