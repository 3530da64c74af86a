// The server's plots as a plotly figure: a panel for each stage, with runs that share an axis overlaid.

import * as format from "./format.js";

const AXES = { step: "Steps of training", tokens: "Tokens seen" };
const ROLES = { train_loss: "On its practice text", val_loss: "On unseen text" };
const GAP = 0.04;

// Plotly reads a little HTML in its labels.
export const plotText = (value) => value.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function panelsOf(plots) {
  const panels = new Map();
  for (const plot of plots.toSorted((a, b) => a.position - b.position)) {
    const key = `${plot.position} ${plot.axis}`;
    panels.set(key, [...(panels.get(key) ?? []), plot]);
  }
  return [...panels.values()];
}

// A logarithmic axis has no zero, so step 0 stands just before the first point that it can show.
function withoutZero(plot) {
  const first = Math.min(...plot.lines.map((line) => line.raw.x.find((x) => x > 0) ?? Infinity));
  const shown = (x) => (x > 0 ? x : first / 2);
  const moved = (points) => points && { ...points, x: points.x.map(shown), text: points.x.map(format.whole) };
  const lines = plot.lines.map((line) => ({ ...line, raw: moved(line.raw), smooth: moved(line.smooth) }));
  return { ...plot, lines, markers: plot.markers.map((marker) => ({ ...marker, x: shown(marker.x) })) };
}

function lineTraces(plot, xaxis, style) {
  return plot.lines.flatMap((line) => {
    const run = line.run ?? plot.run;
    const color = style.runColor(run);
    const alike = plot.lines.filter((other) => other.role === line.role && other.run === line.run).length;
    const what = (alike === 1 && ROLES[line.role]) || line.name;
    const name = plotText(style.severalRuns ? `${run}: ${what[0].toLowerCase()}${what.slice(1)}` : what);
    const shown = line.smooth ?? line.raw;
    // A point with a gap on each side has no line to be seen on.
    const alone = (index) => (shown.y[index - 1] ?? null) === null && (shown.y[index + 1] ?? null) === null;
    const sizes = shown.y.map((y, index) => (y !== null && (shown.y.length < 3 || alone(index)) ? 5 : 0));
    const common = { xaxis, type: "scatter", legendgroup: name, showlegend: false };
    const traces = [
      {
        ...common,
        ...shown,
        name,
        showlegend: style.firstNamed(name),
        mode: sizes.some(Boolean) ? "lines+markers" : "lines",
        marker: { size: sizes, opacity: 1, line: { width: 0 } },
        line: { color, width: 1.7, dash: line.role === "val_loss" ? "dot" : "solid" },
        hovertemplate: `%{y:.4~g} at ${shown.text ? "%{text}" : "%{x:,}"}<extra>%{fullData.name}</extra>`,
      },
    ];
    if (line.smooth) traces.unshift({ ...common, ...line.raw, mode: "lines", line: { color, width: 1 }, opacity: 0.22, hoverinfo: "skip" });
    if (line.gaps.length) {
      traces.push({
        ...common,
        x: line.gaps,
        y: line.gaps.map(() => 0.96),
        yaxis: "y2",
        name: "No valid number (NaN)",
        legendgroup: "gaps",
        showlegend: style.firstNamed("gaps"),
        mode: "markers",
        marker: { symbol: "x", size: 7, color: style.color("--bad") },
        hovertemplate: "The log has no valid number at %{x:,}<extra></extra>",
      });
    }
    return traces;
  });
}

function markerTraces(plot, xaxis, panes, style) {
  const dots = (markers, more) => ({
    xaxis,
    type: "scatter",
    x: markers.map((marker) => marker.x),
    y: markers.map((marker) => marker.y),
    customdata: markers.map((marker) => marker.id),
    hovertext: markers.map((marker) => plotText(marker.label)),
    hovertemplate: "%{hovertext}: %{y:.3f}<extra></extra>",
    showlegend: false,
    cliponaxis: false,
    ...more,
  });
  const size = plot.markers.length > 40 ? 6 : 9;
  const outline = { color: style.color("--muted"), width: 1.5 };
  const traces = [dots(plot.markers, { name: "checkpoints", mode: "markers", marker: { size, color: style.color("--card"), line: outline } })];
  const pinned = plot.markers.map((marker) => [marker, panes.filter((pane) => pane.model === marker.id)]).filter(([, here]) => here.length);
  for (const [marker, here] of pinned.filter(([, [pin]]) => pin.quiet)) {
    const look = { textfont: { color: style.color("--ink"), size: 10 }, marker: { size: 18, color: style.color("--card"), line: outline } };
    traces.push(dots([marker], { name: `pin ${here[0].letter}`, mode: "markers+text", text: [here[0].letter], ...look }));
  }
  for (const [marker, here] of pinned.filter(([, [pin]]) => !pin.quiet)) {
    const letters = here.map((pane) => pane.letter).join("");
    traces.push(
      dots([marker], {
        name: `pane ${letters}`,
        mode: "markers+text",
        text: [`<b>${letters}</b>`],
        textfont: { color: style.color("--card"), size: 11 },
        marker: { size: 18 + 5 * here.length, color: style.color(here[0].color ?? `--pane-${here[0].letter}`), line: { color: style.color("--card"), width: 2 } },
      }),
    );
  }
  return traces;
}

// `panes` are pins: {model, letter}, perhaps with a `color` of their own, or `quiet` for an outline.
export function figure(plots, panes, view, color) {
  const runs = [...new Set(plots.flatMap((plot) => plot.lines.map((line) => line.run ?? plot.run)))];
  const named = new Set();
  const style = {
    color,
    severalRuns: runs.length > 1,
    runColor: (run) => color(`--run-${runs.indexOf(run) % 8}`),
    firstNamed: (name) => !named.has(name) && Boolean(named.add(name)),
  };
  const axis = { gridcolor: color("--grid"), zeroline: false, automargin: true, title: { standoff: 6 } };
  const layout = {
    margin: { l: 40, r: 14, t: 8, b: 38 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: color("--font"), size: 11, color: color("--muted") },
    hoverlabel: { bgcolor: color("--ink"), bordercolor: color("--ink"), font: { color: color("--card") }, namelength: 0 },
    hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger should scroll the page
    showlegend: true,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", maxheight: 0.3 },
    uirevision: JSON.stringify([runs, view.metric, view.log_x, view.log_y]),
    yaxis: { ...axis, type: view.log_y ? "log" : "linear", title: { text: plotText(view.metric ?? "Loss"), standoff: 6 } },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
  };

  const panels = panelsOf(view.log_x ? plots.map(withoutZero) : plots);
  const unit = (1 - GAP * (panels.length - 1)) / (panels.length + 1); // the first panel is twice as wide
  const lines = [];
  const markers = [];
  panels.forEach((panel, index) => {
    const suffix = index ? index + 1 : "";
    const start = index ? unit * (index + 1) + GAP * index : 0;
    const measure = AXES[panel[0].axis] ?? panel[0].axis;
    const stages = new Set(panel.map((plot) => plot.stage).filter(Boolean));
    const short = { step: "steps", tokens: "tokens" }[panel[0].axis] ?? measure;
    layout[`xaxis${suffix}`] = {
      ...axis,
      type: view.log_x ? "log" : "linear",
      dtick: view.log_x ? 1 : undefined,
      tickangle: 0,
      domain: [start, Math.min(1, start + unit * (index ? 1 : 2))],
      title: { text: plotText(panels.length > 1 && stages.size === 1 ? `${[...stages][0]} (${short})` : measure), standoff: 6, font: { size: 11 } },
    };
    for (const plot of panel) {
      lines.push(...lineTraces(plot, `x${suffix}`, style));
      markers.push(...markerTraces(plot, `x${suffix}`, panes, style));
    }
  });
  return { data: [...lines, ...markers], layout, config: { displayModeBar: false, responsive: true } };
}
