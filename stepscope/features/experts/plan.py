"""What a model would take here, before anyone starts it: RAM, disk, download and time for each token."""

import functools
import mmap
import time
from typing import Any

import numpy as np

from engines import memory_estimate
from engines.errors import UserError
from engines.experts.cache import disk_cache
from engines.experts.fetch.fetch_spec import FetchSpec
from engines.experts.fetch.remote_files import Bandwidth, measure
from engines.io.files import spare_bytes
from engines.spec import GGUFS, ModelSpec, context_for
from stepscope.catalog.registry.schema import Entry
from stepscope.catalog.remote_headers import Preview, preview
from stepscope.service.abilities import abilities_of
from stepscope.service.service import Service
from stepscope.service.telemetry import active_parameters
from stepscope.units import show_bytes, show_seconds

TOO_SLOW_TO_CHAT = 2.0  # seconds for each token


@functools.cache
def memory_speed() -> float:
    """Measure the bytes a second that one core reads.

    Decoding reads each active weight once, and is bound by that.
    """
    with mmap.mmap(-1, 1 << 27) as room:
        values, times = np.frombuffer(room, np.uint64), []
        values[:] = 1
        for _ in range(3):
            began = time.perf_counter()
            values.max()
            times.append(time.perf_counter() - began)
        del values
        return len(room) / min(times)


def plan(service: Service, entry: Entry) -> dict[str, Any]:
    if not abilities_of(entry).runs_here:
        raise UserError(f"{entry.label} runs on another server, so it takes no memory or disk here.")
    seen, cap = preview(service.catalog, entry), service.pool.caps.ram
    spec, facts, layout = memory_estimate.fitted(seen.spec, seen.facts, cap), seen.facts, seen.layout
    ram = memory_estimate.estimate(spec, facts)
    line = measure(seen.reader) if seen.reader else None
    compute = _bytes_read(spec, seen) / memory_speed()

    report: dict[str, Any] = {
        "model": entry.id,
        "label": entry.label,
        "format": facts.format,
        "parameters": facts.parameters,
        "file_bytes": seen.size,
        "context": context_for(spec, facts.context),
        "visitors_at_once": spec.slots,
        "ram_bytes": ram,
        "ram_cap_bytes": cap,
        "fits": ram <= cap,
        "disk_bytes": seen.size + _converted_bytes(spec, seen),
        "download_bytes": seen.missing,
        "bandwidth_bytes_per_second": line and line.bytes_per_second,
        "latency_seconds": line and line.latency,
        "compute_seconds_per_token": compute,
        "seconds_per_token": compute,
        "experts": facts.experts,
        "active_experts": facts.active_experts,
        "on_demand": None,
    }
    if layout and facts.parameters:
        counts = facts.parameters, layout.expert_parameters, layout.experts, layout.active
        report["active_parameters"] = active_parameters(*counts)
    if isinstance(spec.fetch, FetchSpec) and line:
        report |= _on_demand(spec.fetch, spec.fetch.ram_room(spec), line, compute)
    report["download_seconds"] = report["download_bytes"] / line.bytes_per_second if line else 0.0
    return report | {"warnings": _warnings(service, entry, seen, report)}


def _converted_bytes(spec: ModelSpec, seen: Preview) -> int:
    is_converted = seen.facts.format not in GGUFS and memory_estimate.on_llama(spec, seen.facts)
    return memory_estimate.weights(spec, seen.facts) if is_converted else 0


def _bytes_read(spec: ModelSpec, seen: Preview) -> float:
    """Return the weights that one token passes through. Without their layout, all but experts count as a tenth."""
    facts = seen.facts
    if seen.layout:
        return seen.layout.core_bytes + seen.layout.token_bytes
    share = 0.1 + 0.9 * facts.active_experts / facts.experts if facts.active_experts and facts.experts else 1
    return memory_estimate.weights(spec, facts) * share


def _on_demand(fetch: FetchSpec, cache: int, line: Bandwidth, compute: float) -> dict[str, Any]:
    """Estimate the disk and time of fetching experts on demand.

    It takes every expert to be as likely as any other. Real routers have favourites, which only helps.
    """
    layout, core = fetch.layout, fetch.skeleton.size
    in_ram = cache / layout.block_bytes
    kept = max(in_ram, fetch.disk_room / fetch.whole_disk_cache)

    def seconds(missing: float) -> float:
        # The layers that must ask for something.
        waits = len(layout.layers) * (1 - (1 - missing) ** layout.active)
        return compute + missing * layout.token_bytes / line.bytes_per_second + waits * line.latency

    has_core = fetch.is_local or bool(fetch.core and fetch.core.is_file())
    return {
        "disk_bytes": (disk_cache.core_room(fetch.skeleton) if fetch.core else 0) + fetch.disk_room,
        "download_bytes": 0 if has_core else core,
        "seconds_per_token": seconds(1 - kept),
        "on_demand": {
            "source": "disk" if fetch.is_local else "server",
            "core_bytes": core,
            "expert_bytes": layout.expert_bytes,
            "expert_layers": len(layout.layers),
            "ram_share": in_ram,
            "cached_share": kept,
            "uncached_bytes_per_token": layout.token_bytes,
            "uncached_seconds_per_token": seconds(1),
            "bytes_per_token": round((1 - kept) * layout.token_bytes),
        },
    }


def _warnings(service: Service, entry: Entry, seen: Preview, report: dict[str, Any]) -> list[str]:
    warnings = list(seen.spec.fetch.notes) if isinstance(seen.spec.fetch, FetchSpec) else []
    if not report["fits"]:
        cure = "raise `ram`, or lower `expert_cache`" if entry.expert_cache else "raise `ram`"
        if seen.facts.experts and not entry.expert_cache:
            cure += ", or set `expert_cache` on its GGUF to fetch experts on demand"
        warnings.append(
            f"It does not fit: models may use {show_bytes(report['ram_cap_bytes'])} here. The owner can {cure}."
        )
    free = spare_bytes(service.catalog.native_folder)
    if report["download_bytes"] and report["disk_bytes"] > free:
        warnings.append(f"The disk has only {show_bytes(free)} free.")
    if report["seconds_per_token"] > TOO_SLOW_TO_CHAT:
        warnings.append(
            f"It can run, but it cannot chat: a reply of 100 tokens would take about "
            f"{show_seconds(100 * report['seconds_per_token'])}, after the prompt is read."
        )
    if seen.guessed:
        warnings.append("This format's headers cannot be read from afar, so its RAM is judged from its size.")
    return warnings
