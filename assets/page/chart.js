// Drawing a plotly figure in the page's colours, and finding the checkpoint nearest to a click on it.

const Y_WEIGHT = 0.15; // a click means a moment in training; its height only tells overlaid runs apart

// `figure` is given a function from a CSS variable's name to its value.
export async function drawChart(app, plot, figure) {
  await app.curve.plotly;
  if (!plot.offsetParent) return; // a hidden plot has no size; it is drawn when its tab is opened
  const styles = getComputedStyle(plot);
  await Plotly.react(plot, figure((name) => styles.getPropertyValue(name).trim()));
  if (Math.abs(plot._fullLayout.width - plot.clientWidth) > 1) await Plotly.Plots.resize(plot);
}

export function onThemeChange(redraw) {
  new MutationObserver(redraw).observe(document.body, { attributeFilter: ["class"] });
}

// Plotly reports only clicks that land on a line, so this listens to the element itself.
export function onPick(plot, pick) {
  plot.addEventListener("click", (event) => {
    if (!plot._fullLayout || event.target.closest(".legend, .infolayer")) return;
    const box = plot.getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    const { yaxis } = plot._fullLayout;
    const dots = plot.data
      .filter((trace) => trace.customdata)
      .flatMap((trace) => {
        const xaxis = plot._fullLayout[trace.xaxis.replace("x", "xaxis")];
        const outside = Math.max(0, xaxis._offset - x, x - xaxis._offset - xaxis._length);
        const distance = (index) =>
          Math.hypot(xaxis._offset + xaxis.d2p(trace.x[index]) - x, Y_WEIGHT * (yaxis._offset + yaxis.d2p(trace.y[index]) - y));
        return trace.customdata.map((id, index) => ({ id, outside, distance: distance(index) }));
      });
    const [nearest] = dots.sort((a, b) => a.outside - b.outside || a.distance - b.distance);
    if (nearest) pick(nearest.id);
  });
}
