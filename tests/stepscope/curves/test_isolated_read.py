"""What a stranger's log may cost."""

import pytest

from stepscope.curves import LogError, isolated_read

pytestmark = pytest.mark.long


def test_a_log_that_needs_too_much_memory_or_time_is_refused(tmp_path, monkeypatch):
    (tmp_path / "a.json").write_text("[" + "[]," * 10_000_000 + "[]]")
    monkeypatch.setattr(isolated_read, "MAX_MEMORY", 300_000_000)
    with pytest.raises(LogError, match=r"within 0\.3 GB of memory"):
        isolated_read.read_isolated(tmp_path / "a.json", 10**8)
    monkeypatch.setattr(isolated_read, "MAX_SECONDS", 0.01)
    with pytest.raises(LogError, match="seconds to read"):
        isolated_read.read_isolated(tmp_path / "a.json", 10**8)
