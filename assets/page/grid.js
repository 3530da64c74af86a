// Painting a map of experts. It is on a canvas, since there may be 23,000 cells.

/** @typedef {{words: string, colour?: string, strength?: number, height?: number, marked?: boolean}} Look */
/** @typedef {{layers: number[], width: number, cells: number[], looks: Look[]}} Cells */

/** @type {Record<string, number[]>} */
const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

/**
 * @param {Cells} map
 * @param {number[] | null} aimed its row and column
 */
export function readout({ layers, width, cells, looks }, aimed) {
  if (!aimed) return "Point at a square, or use the arrow keys.";
  return `Layer ${layers[aimed[0]]}, expert ${aimed[1]}: ${looks[cells[aimed[0] * width + aimed[1]]].words}`;
}

class Grid {
  /** @param {HTMLElement} element */
  constructor(element) {
    this.element = element;
    this.json = "";
    /** @type {Cells} */
    this.map = { layers: [], width: 0, cells: [], looks: [] };
    /** @type {number[] | null} */
    this.aimed = null;
    this.frame = 0;
    this.words = Object.assign(document.createElement("p"), { className: "readout", ariaLive: "polite" });
    const canvas = (this.canvas = Object.assign(document.createElement("canvas"), { tabIndex: 0, role: "img" }));
    element.append(canvas, this.words);
    canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) =>
      this.aim([(offsetY / canvas.clientHeight) * this.map.layers.length, (offsetX / canvas.clientWidth) * this.map.width]);
    canvas.onpointerleave = (event) => event.pointerType === "mouse" && this.aim(null);
    canvas.onblur = () => this.aim(null);
    canvas.onkeydown = (event) => {
      if (!STEPS[event.key]) return;
      event.preventDefault();
      this.aim(this.aimed?.map((at, axis) => at + STEPS[event.key][axis]) ?? [0, 0]);
    };
    new ResizeObserver(() => this.aim(this.aimed)).observe(canvas);
  }

  update() {
    const { grid = "", label = "" } = this.element.dataset;
    if (grid !== this.json) this.map = JSON.parse((this.json = grid));
    this.canvas.ariaLabel = label;
    this.aim(this.aimed);
  }

  /** @param {number[] | null} at */
  aim(at) {
    const sizes = [this.map.layers.length, this.map.width];
    this.aimed = at && at.map((value, axis) => Math.max(0, Math.min(Math.floor(value), sizes[axis] - 1)));
    const words = readout(this.map, this.aimed);
    if (this.words.textContent !== words) this.words.textContent = words;
    this.frame ||= requestAnimationFrame(() => this.paint());
  }

  paint() {
    this.frame = 0;
    const { canvas, aimed } = this;
    const { layers, width, cells, looks } = this.map;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    const pen = canvas.getContext("2d");
    if (!pen || !canvas.width) return;
    const style = getComputedStyle(canvas);
    const [ground, ink, card] = ["--grid", "--ink", "--card"].map((name) => style.getPropertyValue(name));
    const colours = looks.map(({ colour = "--own" }) => style.getPropertyValue(colour));
    const [wide, tall] = [canvas.width / width, canvas.height / layers.length];
    const gap = Math.min(wide, tall) > 5 * devicePixelRatio ? Math.round(devicePixelRatio) : 0;
    /** @type {(at: number) => [number, number, number, number]} */
    const box = (at) => {
      const [row, column] = [Math.floor(at / width), at % width];
      const [x, y] = [Math.round(column * wide), Math.round(row * tall)];
      return [x, y, Math.max(1, Math.round((column + 1) * wide) - x - gap), Math.round((row + 1) * tall) - y - gap];
    };
    cells.forEach((look, at) => {
      const [x, y, w, h] = box(at);
      const { strength = 0, height = 1 } = looks[look];
      Object.assign(pen, { globalAlpha: 1, fillStyle: ground }).fillRect(x, y, w, h);
      if (strength) Object.assign(pen, { globalAlpha: strength, fillStyle: colours[look] }).fillRect(x, y + h * (1 - height), w, h * height);
    });
    Object.assign(pen, { globalAlpha: 1, fillStyle: ink, strokeStyle: card, lineWidth: devicePixelRatio });
    cells.forEach((look, at) => {
      if (!looks[look].marked) return;
      const [x, y, w, h] = box(at);
      pen.beginPath();
      pen.arc(x + w / 2, y + h / 2, Math.max(2 * devicePixelRatio, Math.min(wide, tall) * 0.34), 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    });
    if (aimed) Object.assign(pen, { strokeStyle: ink, lineWidth: 2 * devicePixelRatio }).strokeRect(...box(aimed[0] * width + aimed[1]));
  }
}

/** @type {WeakMap<Element, Grid>} */
const grids = new WeakMap();

/** @param {HTMLElement} element with a `data-grid` */
export function drawGrid(element) {
  if (!grids.has(element)) grids.set(element, new Grid(element));
  grids.get(element)?.update();
}

new MutationObserver(() => document.querySelectorAll("[data-grid]").forEach((element) => grids.get(element)?.update())).observe(document.body, { attributeFilter: ["class"] });
