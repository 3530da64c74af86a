"""Print an evaluation's summary in a terminal."""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from stepscope.features.evaluate.summary import Json
from stepscope.interface.terminal import plain

WORSE_SHOWN = 5
_BAR = 12  # characters
_COLOURS = {"better": "green", "worse": "bold red"}


def _number(value: float, unit: str, sign: str = "") -> str:
    form = {"%": ".1%", "tokens": ".1f"}.get(unit, ".3f")
    return format(value, sign + form)


def _with_interval(figures: Json, key: str, unit: str, sign: str = "") -> str:
    if figures["low"] is None:
        return _number(figures[key], unit, sign)
    value, low, high = (_number(figures[name], unit, sign) for name in (key, "low", "high"))
    return f"{value} ({low} to {high})"


def _table(*headings: str) -> Table:
    columns = (Column(Text(plain(heading)), overflow="fold") for heading in headings)
    return Table(*columns, box=None, pad_edge=False)


def _short(text: str | None) -> str:
    return repr(text if len(text or "") <= 70 else f"{text:.69}…")


def _print_metric(console: Console, report: Json, metric: Json) -> None:
    name, unit = metric["name"], metric["unit"]
    block = "#" if console.options.ascii_only else "█"
    scored = [one for one in report["checkpoints"] if name in one["scores"]]
    top = 1 if unit == "%" else max(one["scores"][name]["value"] for one in scored) or 1
    comparisons = {one["model"]: one["changes"].get(name) for one in report["comparisons"]}
    headings = ["checkpoint", "step", "", "score"]
    if comparisons:
        headings += ["change", ""]
    table = _table(*headings)
    for one in scored:
        score, change = one["scores"][name], comparisons.get(one["model"])
        cells = [plain(one["model"]), "" if one["step"] is None else f"{one['step']:,}"]
        cells += [block * round(_BAR * score["value"] / top), _with_interval(score, "value", unit)]
        if score["undecided"]:
            cells[-1] += f" of {score['items']:,}, and {score['undecided']:,} undecided"
        row = [Text(cell) for cell in cells]
        if change:
            verdict = Text(
                change["verdict"] if change["judged"] else "not judged",
                _COLOURS.get(change["verdict"], "dim"),
            )
            row += [Text(_with_interval(change, "change", unit, "+")), verdict]
        table.add_row(*row)
    reading = f"{metric['better']} is better" if metric["better"] else f"in {unit}"
    console.print(Text(plain(f"\n{name.replace('_', ' ').capitalize()} ({reading})"), "bold"), table)


def _print_categories(console: Console, report: Json) -> None:
    metrics = report["metrics"]
    verdicts = {one["model"]: one["categories"] for one in report["comparisons"]}
    table = _table("category", "checkpoint", *(metric["name"].replace("_", " ") for metric in metrics))
    for category in report["suite"]["categories"]:
        for place, one in enumerate(one for one in report["checkpoints"] if one["scores"]):
            row = [Text("" if place else plain(category)), Text(plain(one["model"]))]
            for metric in metrics:
                score = one["categories"][category].get(metric["name"])
                verdict = (
                    verdicts.get(one["model"], {}).get(category, {}).get(metric["name"], {}).get("verdict")
                )
                row.append(Text(_number(score["value"], metric["unit"]) if score else "-"))
                if verdict in _COLOURS:
                    row[-1].append(f" {verdict}", _COLOURS[verdict])
            table.add_row(*row)
    console.print(Text("\nBy category", "bold"), table)


def _print_worse(console: Console, report: Json, comparison: Json) -> None:
    units = {metric["name"]: metric["unit"] for metric in report["metrics"]}
    title = f"Worse from {comparison['baseline']} to {comparison['model']}: {comparison['worse_count']:,} of the items"
    console.print(Text("\n" + plain(title), "bold"))
    for row in comparison["worse"][:WORSE_SHOWN]:
        changes = []
        for one in row["changes"]:
            name, unit = one["metric"].replace("_", " "), units[one["metric"]]
            changes.append(f"{name} {_number(one['before'], unit)} to {_number(one['after'], unit)}")
        console.out(f"  {row['item']}. {_short(row['prompt'])}: {', '.join(changes)}")
        if row["before"] != row["after"]:
            console.out(f"     was {_short(row['before'])}\n     now {_short(row['after'])}")


def print_summary(report: Json, baseline: str | None) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160  # a pipeline's log should not fold
    against = f"is from {baseline}" if baseline else "is from the checkpoint above"
    console.out(
        plain(
            f"{report['suite']['name']}: {report['suite']['items']:,} items. "
            f"Intervals are {report['confidence'] * 100:g}%, and a change {against}."
        )
    )
    for metric in report["metrics"]:
        _print_metric(console, report, metric)
    if report["suite"]["categories"] and report["metrics"]:
        _print_categories(console, report)
    for comparison in report["comparisons"]:
        if comparison["worse"]:
            _print_worse(console, report, comparison)

    notes: dict[str, list[str]] = {}
    for one in report["checkpoints"]:
        ran_on = [f"Ran on {one['runtime']}, {one['precision']}."] if one["runtime"] else []
        for note in ran_on + one["notes"]:
            notes.setdefault(note, []).append(one["model"])
    everyone = len(report["checkpoints"])
    lines = [note if len(who) == everyone else f"{', '.join(who)}: {note}" for note, who in notes.items()]
    lines += [
        f"{one['baseline']} and {one['model']} are the same model."
        for one in report["comparisons"]
        if one["identical"]
    ]
    console.out(plain("\n".join(["", *report["notes"], *lines])))
