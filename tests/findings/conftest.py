from tests.adapters.conftest import project, service  # noqa: F401
