from tests.engines.experts.conftest import server  # noqa: F401
