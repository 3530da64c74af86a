// Drawing a plotly figure that Python made, in the page's colours, and finding the checkpoint nearest to a click.

const Y_WEIGHT = 0.15; // a click means a moment in training; its height only tells overlaid runs apart
const DOUBLE_CLICK_MS = 400;

/**
 * The figure with its colours filled in, and with only the traces that suit this width and this choice.
 * @param {string} json
 * @param {{colour: (name: string) => string, width: number, hidden: string[], chosen?: string}} page
 */
export function fitted(json, { colour, width, hidden, chosen }) {
  const figure = JSON.parse(json, (_, value) => (typeof value === "string" && /^var\(--[\w-]+\)$/.test(value) && colour(value.slice(4, -1))) || value);
  figure.data = figure.data.filter((/** @type {any} */ { meta = {}, legendgroup }) => {
    const suitsWidth = meta.most === undefined || (meta.least <= width && width < meta.most);
    return suitsWidth && (meta.chosen ?? chosen) === chosen && !hidden.includes(legendgroup);
  });
  return figure;
}

/** @type {WeakMap<Element, string>} */
const drawn = new WeakMap();
/** @type {Set<HTMLElement>} */
const plots = new Set();
/** @type {ResizeObserver | undefined} */
let sizes;

function watchThePage() {
  const redraw = () => plots.forEach(drawChart);
  new MutationObserver(redraw).observe(document.body, { attributeFilter: ["class"] });
  addEventListener("change", ({ target }) => target instanceof Element && target.closest(".chart") && redraw());
  return new ResizeObserver(() => requestAnimationFrame(redraw));
}

/**
 * From its `data-figure`; and again whenever its size, the theme or its legend changes. Plotly must be there.
 * @param {HTMLElement} plot
 */
export function drawChart(plot) {
  sizes ??= watchThePage();
  if (!plot.isConnected) {
    plots.delete(plot);
    sizes.unobserve(plot);
    return Plotly.purge(plot);
  }
  if (!plots.has(plot)) sizes.observe(plot);
  plots.add(plot);
  const { clientWidth: width, clientHeight: height, dataset } = plot;
  const hidden = [...(plot.closest(".chart")?.querySelectorAll("input") ?? [])].filter((box) => !box.checked).map((box) => box.value);
  const state = JSON.stringify([width, height, hidden, document.body.className, dataset.chosen]) + dataset.figure;
  if (!width || drawn.get(plot) === state) return;
  drawn.set(plot, state);
  const styles = getComputedStyle(plot);
  const colour = (/** @type {string} */ name) => styles.getPropertyValue(name).trim();
  const { data, layout } = fitted(dataset.figure ?? "", { colour, width, hidden, chosen: dataset.chosen });
  const dragmode = !matchMedia("(pointer: coarse)").matches && layout.dragmode; // a finger should scroll the page
  Plotly.react(plot, data, { ...layout, width, height, dragmode }, { displayModeBar: false, doubleClick: "reset", showTips: false, doubleClickDelay: DOUBLE_CLICK_MS });
}

/**
 * The id of the checkpoint nearest to a click, unless the click was nearest to a visitor's own log.
 * @param {any[]} traces
 * @param {(x: number, y: number) => [number, number]} offset from the click to a point, in pixels
 * @returns {string | undefined}
 */
export function nearest(traces, offset) {
  const closest = (/** @type {any[]} */ some, weight = 1) =>
    some
      .flatMap((trace) => trace.x.map((/** @type {number} */ x, /** @type {number} */ at) => ({ trace, at, away: offset(x, trace.y[at]) })))
      .filter(({ trace, at }) => trace.y[at] !== null && !trace.yaxis)
      .map(({ trace, at, away }) => ({ trace, at, distance: Math.hypot(away[0], weight * away[1]) }))
      .filter(({ distance }) => distance >= 0)
      .sort((a, b) => a.distance - b.distance)[0];
  if (closest(traces)?.trace.meta?.own) return undefined;
  const isScatter = traces.some((trace) => trace.meta?.isScatter); // there, both directions count alike
  const dot = closest(traces.filter((trace) => trace.customdata), isScatter ? 1 : Y_WEIGHT);
  return dot?.trace.customdata[dot.at];
}

/**
 * Plotly reports only clicks that land on a line, so this listens to an element around the plots.
 * @param {HTMLElement} element
 * @param {(id: string) => void} pick
 */
export function onPick(element, pick) {
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let waiting;
  let pressedAt = -Infinity;
  let isDouble = false;
  // A double click zooms out, and must pick nothing.
  const press = (/** @type {Event} */ { timeStamp }) => {
    clearTimeout(waiting);
    isDouble = timeStamp - pressedAt < DOUBLE_CLICK_MS;
    pressedAt = timeStamp;
  };
  element.addEventListener("pointerdown", press, true);
  element.addEventListener("click", ({ target, clientX, clientY }) => {
    const plot = /** @type {any} */ (target).closest("[data-figure]");
    if (!plot?._fullLayout || isDouble) return;
    const box = plot.getBoundingClientRect();
    const { xaxis, yaxis } = plot._fullLayout;
    const id = nearest(plot.data, (x, y) => [box.left + xaxis._offset + xaxis.d2p(x) - clientX, box.top + yaxis._offset + yaxis.d2p(y) - clientY]);
    clearTimeout(waiting);
    if (id !== undefined) waiting = setTimeout(() => pick(id), DOUBLE_CLICK_MS);
  });
}
