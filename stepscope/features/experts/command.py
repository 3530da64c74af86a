"""The command that says what a model would take, before it is downloaded or loaded."""

from collections.abc import Iterator
from typing import Any

import typer

from stepscope.interface import flags
from stepscope.interface.terminal import plain, print_json
from stepscope.service import Service, Settings
from stepscope.units import show_bytes, show_count, show_seconds


@flags.with_settings("precision", "option", "registry", "ram", "disk")
def plan(
    settings: Settings,
    model: flags.Model,
    as_json: flags.AsJson = False,
) -> None:
    """Say what RAM, disk, download and time a model needs, from its headers alone."""
    from stepscope.features.experts import plan as planning

    with Service(settings) as service:
        report = planning.plan(service, service.add(model, single=True)[0])
    if as_json:
        print_json(report)
        return
    typer.secho(plain(report["label"]), bold=True)
    for name, text in _rows(report):
        print(f"  {name:<11}{text}")
    for warning in report["warnings"]:
        typer.secho(warning, fg="yellow")


def _rows(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    about = [report["format"], show_bytes(report["file_bytes"])]
    if report["parameters"]:
        about.append(f"{show_count(report['parameters'])} parameters")
    yield "Model", ", ".join(about)
    if report["experts"]:
        active = report.get("active_parameters")
        each = f", {show_count(active)} parameters for each token" if active else ""
        yield "Experts", f"{report['active_experts']} of {report['experts']} active{each}"
    visitors = f"{report['visitors_at_once']} at once with {report['context']:,} tokens of context"
    ram, cap = show_bytes(report["ram_bytes"]), show_bytes(report["ram_cap_bytes"])
    yield "RAM", f"{ram} of the {cap} allowed; serves {visitors}"

    demand, speed = report["on_demand"], report["bandwidth_bytes_per_second"]
    yield "Disk", show_bytes(report["disk_bytes"]) + (" at most, for its cache" if demand else "")
    size, seconds = show_bytes(report["download_bytes"]), show_seconds(report["download_seconds"])
    wait = f"{size} before the first prompt, about {seconds}"
    yield "Download", wait if report["download_bytes"] else "nothing before the first prompt"
    if speed:
        latency = show_seconds(report["latency_seconds"])
        yield "Bandwidth", f"{show_bytes(speed)}/s and {latency} a request, measured just now"
    token = f"about {show_seconds(report['seconds_per_token'])}"
    if not demand:
        yield "Per token", f"{token}, judged by the speed of this machine's memory"
        return
    cold = f"{show_bytes(demand['uncached_bytes_per_token'])} from its {demand['source']}"
    cold_seconds = show_seconds(demand["uncached_seconds_per_token"])
    yield "Per token", f"{cold} and about {cold_seconds} with nothing cached;"
    warm = f"{show_bytes(demand['bytes_per_token'])} and {token}"
    yield "", f"{warm} once the caches hold {demand['cached_share']:.0%} of the experts"


COMMANDS = {"plan": plan}
