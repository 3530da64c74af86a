import pytest

from stepscope.service import Service, Settings
from tests.support.helpers import DEMO, ask, until

pytestmark = pytest.mark.long


def listing(*steps, top=""):
    entries = "".join(f"    - {{id: m{n}, source: {DEMO}/pretrain/checkpoint-{n}}}\n" for n in steps)
    return f"version: 1\n{top}runs:\n  - id: r\n    checkpoints:\n{entries}"


def test_an_edit_takes_effect_while_serving_and_a_broken_one_does_not(tmp_path, caplog):
    (registry := tmp_path / "registry.yaml").write_text(listing(30))
    with Service(Settings((str(DEMO / "chat"),), registry, threads=1)) as service:
        service.start()
        before, given = ask(service, "m30").wait()[0].token_ids, service.catalog.given()
        registry.write_text(listing(30, 3000, top="max_resident: 2\n"))
        until(lambda: service.pool.caps.max_resident == 2)
        (kept,) = service.pool.residents()
        old, new = ask(service, "m30", "m3000").wait()
        assert old.token_ids == before != new.token_ids and kept in service.pool.residents()
        assert service.catalog.given() == given != set()

        registry.write_text(listing(30) + "      lable: A\n")
        until(lambda: "the last good one stays" in caplog.text)
        assert "registry.yaml, line 6" in caplog.text and service.entry("m3000")
        registry.write_text(listing(3000))
        until(lambda: "m30" not in [entry.id for entry in service.entries])
