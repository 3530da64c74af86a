"""The examples in docs/registry.md and docs/logs.md."""

import re

import pytest

from scripts.launching import ROOT
from stepscope.catalog import Catalog, load_registry, shipped_registry
from stepscope.catalog.errors import RegistryError
from stepscope.catalog.registry.schema import Entry, Globals
from stepscope.curves import read_log
from tests.stepscope.catalog.making import entries

REGISTRY, LOGS = ((ROOT / "docs" / name).read_text("utf-8") for name in ("registry.md", "logs.md"))


def blocks(page, kinds):
    return re.findall(rf"```(?:{kinds})\n(.*?)```", page, re.DOTALL)


@pytest.mark.parametrize("text", blocks(REGISTRY, "yaml"), ids=["searched", "listed"])
def test_registries(tmp_path, hub, text):
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    (tmp_path / "r.yaml").write_text(text)
    catalog = Catalog(load_registry(tmp_path / "r.yaml"), home=tmp_path)
    catalog.refresh()
    assert (len(entries(catalog)) > 1, catalog.problems) == (True, [])
    assert all(entry.step is not None and entry.loss for entry in entries(catalog) if "demo" in entry.source)


def test_the_mistake(registry):
    with pytest.raises(RegistryError) as mistake:
        registry("runs:\n  - id: r\n    checkpoints:\n      - id: a\n        source: x\n        lable: A")
    assert str(mistake.value).endswith(blocks(REGISTRY, "text")[0].strip())


def test_every_field_and_shipped_run_is_in_a_table():
    first_cells = " ".join(re.findall(r"(?m)^\| (.*?) \|", REGISTRY))
    runs = [run.id for run in load_registry(shipped_registry()).runs]
    assert [
        name
        for name in (*(Entry.model_fields.keys() - {"run"}), *Globals.model_fields, *runs)
        if f"`{name}`" not in first_cells
    ] == []


@pytest.mark.parametrize("text", blocks(LOGS, "csv|json"), ids=["csv", "json"])
def test_logs(tmp_path, text):
    (tmp_path / "example").write_text(text)
    losses = [(s.role, s.x.tolist(), s.y.tolist()) for s in read_log(tmp_path / "example").series[:2]]
    assert losses == [("train_loss", [100, 200], [4.25, 3.5]), ("val_loss", [200], [3.75])]
