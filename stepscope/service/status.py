"""What the service can say about itself, as JSON: the runs on offer, their curves, telemetry and status."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from engines import readers
from engines.errors import UserError
from stepscope.catalog import UnknownModel
from stepscope.catalog.registry.schema import Entry, TrainingRun
from stepscope.curves import to_json
from stepscope.pool.scheduling import cgroups
from stepscope.pool.scheduling.resident import Resident
from stepscope.service import device
from stepscope.service.privacy import for_visitor
from stepscope.service.remote import standing_notes
from stepscope.service.service import Service
from stepscope.units import show_bytes

# Sources stay private: they can be local paths, or URLs with a signature in them.
_PUBLIC = {
    *("id", "label", "run", "stage", "kind", "format", "step", "tokens_seen"),
    *("loss", "val_loss", "reward", "lr"),
    *("parameters", "size", "note", "examples", "aliases", "before_training", "thinking_switch", "strength"),
}


def describe(service: Service, entry: Entry) -> dict[str, Any]:
    catalog = service.catalog
    extra = {"downloaded": catalog.is_local(entry), "identical_to": list(catalog.duplicates(entry))}
    notes = list(standing_notes(entry))
    how = {"on_demand": bool(entry.expert_cache), "remote": bool(entry.remote), "notes": notes}
    return entry.model_dump(mode="json", include=_PUBLIC) | extra | how


def states(service: Service) -> dict[str, Resident]:
    """The resident copy behind each checkpoint that has one."""
    residents = {resident.key: resident for resident in service.pool.visible() if not resident.retired}
    found = {}
    for resident in residents.values():
        for model in (resident.entry.id, *service.catalog.duplicates(resident.entry)):
            with suppress(UnknownModel):  # a trainer deletes its old checkpoints
                if service.catalog.key(service.entry(model)) == resident.key:
                    found[model] = resident
    return found


def models(service: Service) -> list[dict[str, Any]]:
    resident = states(service)
    return [
        describe(service, entry) | {"state": resident[entry.id].state if entry.id in resident else "unloaded"}
        for entry in service.entries
    ]


def _recency(resident: Resident) -> tuple[float, bool]:
    """Rank a model by its last use. An adapter outranks its base, which is used whenever it is."""
    return resident.last_seen or 0, resident.base is not None


def describe_resident(resident: Resident) -> dict[str, Any]:
    ready = asdict(for_visitor(resident.ready, resident.entry)) if resident.ready else {}
    return {
        "id": resident.entry.id,
        "label": resident.entry.label,
        "pid": resident.worker and resident.worker.pid,
        "rss_bytes": resident.rss(),
        "gpu_bytes": resident.gpu_bytes(),
        "state": resident.state,
        "probes": dict(resident.probes or resident.gauges.get("probes", {})),
        "adapters": [describe_resident(one) for one in list(resident.adapters) if not one.is_hidden],
        **{name: value for name, value in ready.items() if name not in ("stamp", "check_id")},
    }


def _gpu_memory(service: Service) -> dict[str, int | None] | None:
    """Measure a GPU that has memory of its own. `used_bytes` is every program's. None is what nothing tells."""
    pool = service.pool
    if not pool.caps.gpu:
        return None
    usage, residents = pool.gpu.usage(), pool.residents()
    on_gpu = [resident for resident in residents if resident.ready and resident.gpu_charge()]
    is_measured = all(resident.gpu_bytes() is not None for resident in on_gpu)
    own = sum(resident.gpu_bytes() or 0 for resident in residents) + service.supervisor.others_gpu_bytes()
    return {
        "used_bytes": usage.used if usage else None,
        "own_bytes": own if is_measured else None,
        "limit_bytes": pool.gpu.hardware.memory,
        "cap_bytes": pool.caps.gpu,
    }


def telemetry(service: Service, since: float = 0) -> dict[str, Any]:
    blind = sum(resident.rss() for resident in service.pool.residents() if resident.is_hidden)
    residents, meter, caps = service.pool.visible(), service.meter, service.pool.caps
    listed: list[dict[str, Any]] = [
        describe_resident(found) | {"experts": service.expert_stats.statistics(found)}
        for found in residents
        if not found.base
    ]
    recent = meter.history()[-1:]
    return {
        "ram": {
            "used_bytes": meter.app_rss() + blind + sum(resident["rss_bytes"] for resident in listed),
            "blind_bytes": blind,
            "limit_bytes": cgroups.memory(),
            "cap_bytes": caps.ram,
        },
        "device": device.describe(service.settings),
        "gpu_memory": _gpu_memory(service),
        "resident": listed,
        "watch_experts": service.settings.watch_experts,
        "max_resident": caps.max_resident,
        "threads": caps.threads,
        "tokens_per_second": recent[0]["tokens_per_second"] if recent else None,
        "last_reply_tokens_per_second": meter.last_reply_speed,
        "time_to_first_token": meter.last_first_token,
        "queue": sum(resident.waiting for resident in residents),
        "evictions": service.pool.evictions,
        "history": meter.history(since),
    }


def status(service: Service) -> dict[str, Any]:
    """Describe the server. The keys about a single model describe the model last used, or else the default one."""
    report = telemetry(service, since=float("inf"))
    loaded = [resident for resident in service.pool.visible() if resident.ready]
    last = max(loaded, key=_recency, default=None)
    entry = last.entry if last else None
    with suppress(UnknownModel):  # there may be none yet, or none any more
        entry = entry or service.entry(None)
    size = entry.size if entry else None
    if last and last.facts:
        size = last.facts.weight_bytes
    ram = report["ram"]
    return {
        "status": "ok",
        "ready": True,  # a request that names an unloaded model loads it
        "gpu": any(resident.ready and resident.ready.device != "cpu" for resident in loaded),
        "device": report["device"],
        "gpu_memory": report["gpu_memory"],
        "model": entry and entry.id,
        "model_loaded": last is not None,
        "mode": last and last.ready and last.ready.runtime,
        "full_model_size": size and show_bytes(size),
        "ram_usage": show_bytes(ram["used_bytes"]),
        "available_ram_gb": round(max(0, ram["limit_bytes"] - ram["used_bytes"]) / 1e9, 2),
        "active_experts": last and last.facts and last.facts.active_experts,
        "experts": last and service.expert_stats.statistics(last),
        "resident": report["resident"],
    }


def routing(service: Service, model: str) -> dict[str, Any]:
    """A loaded model's use of its experts. Empty until its layers are known."""
    resident = states(service).get(model)
    found = service.expert_stats.statistics(resident) if resident and resident.ready else {}
    is_known = found.get("has_experts") is False or found.get("expert_layers")
    return found | {"watched": service.settings.watch_experts} if is_known else {}


def model_telemetry(service: Service, entry: Entry | None) -> dict[str, Any] | None:
    """Describe that model, or else the one last used. Give None if it is not loaded."""
    found = [states(service).get(entry.id)] if entry else service.pool.visible()
    resident = max((r for r in found if r and r.ready), key=_recency, default=None)
    if resident is None or resident.ready is None:
        return None
    told = ("device", "runtime", "precision", "check", "context", "vocab_size")
    return {
        **(resident.probes or resident.gauges.get("probes", {})),
        "model": (entry or resident.entry).id,
        **{name: getattr(resident.ready, name) for name in told},
        "num_layers": resident.facts and resident.facts.layers,
        "experts": service.expert_stats.statistics(resident),
    }


def expert_counts(service: Service) -> dict[str, int]:
    """Each checkpoint's experts per layer, where its headers are at hand."""
    found = {}
    for entry in service.entries:
        with suppress(UserError):
            spec = service.catalog.local_spec(entry)
            if spec:
                found[entry.id] = readers.inspect(spec).experts
    return found | {r.entry.id: r.facts.experts for r in service.pool.visible() if r.facts}


def find_run(service: Service, name: str | None) -> TrainingRun:
    """The run with this id, or the run of this checkpoint; with no name, the run that the page opens on."""
    registry = service.registry
    runs = {run.id: run for run in registry.runs}
    if name in runs:
        return runs[name]
    try:
        return runs[service.entry(name or next(iter(registry.selection), None)).run]
    except UserError:
        raise UserError(
            f"There is no run or checkpoint named {name!r}. The runs are: {', '.join(runs)}."
        ) from None


def curves(service: Service, name: str | None) -> dict[str, Any]:
    """Every point of every stage of a run."""
    run, series = find_run(service, name), []
    for stage in run.stages:
        log = service.log(run.id, stage.id)
        if log:
            series += [one | {"stage": stage.id} for one in to_json(log)["series"]]
    return {"run": run.id, "series": series}
