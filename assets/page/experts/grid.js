// A map with a row for each layer and a column for each expert. On a canvas, since there may be 23,000 cells.

import { h, setText } from "../dom.js";

const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const HINT = "Point at a square, or use the arrow keys.";

export class Grid {
  constructor(label) {
    this.canvas = h("canvas", { tabIndex: 0, role: "img", "aria-label": label });
    this.readout = h("p.readout", { "aria-live": "polite" }, HINT);
    this.ends = [h("span"), h("span")];
    this.across = h("span.across");
    const side = h("div.side", { "aria-hidden": "true" }, this.ends[0], h("span.name", {}, "layer"), this.ends[1]);
    this.element = h("div.grid", {}, side, this.canvas, this.readout, this.across);
    this.canvas.onpointermove = this.canvas.onpointerdown = (event) => this.pointAt(event);
    this.canvas.onpointerleave = (event) => event.pointerType === "mouse" && this.aim(null);
    this.canvas.onblur = () => this.aim(null);
    this.canvas.onkeydown = (event) => this.step(event);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  // `cell(row, column)` gives {colour, strength, height, marked}, all optional; `describe` puts the same in words.
  show({ layers, width, cell, describe }) {
    Object.assign(this, { layers, width, cell, describe });
    setText(this.ends[0], String(layers[0] ?? ""));
    setText(this.ends[1], String(layers.at(-1) ?? ""));
    setText(this.across, `experts 0 to ${width - 1}`);
    this.draw();
  }

  pointAt({ offsetX, offsetY }) {
    const { clientWidth, clientHeight } = this.canvas;
    this.aim([Math.floor((offsetY / clientHeight) * this.layers.length), Math.floor((offsetX / clientWidth) * this.width)]);
  }

  step(event) {
    if (!STEPS[event.key]) return;
    event.preventDefault();
    this.aim(this.aimed ? this.aimed.map((at, axis) => at + STEPS[event.key][axis]) : [0, 0]);
  }

  aim(at) {
    const sizes = [this.layers.length, this.width];
    this.aimed = at?.map((value, axis) => Math.max(0, Math.min(value, sizes[axis] - 1)));
    this.draw();
  }

  draw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (this.cell && this.canvas.clientWidth) this.paint();
    });
  }

  paint() {
    const { canvas, layers, width, aimed } = this;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    const [pen, style, colours] = [canvas.getContext("2d"), getComputedStyle(canvas), {}];
    const colour = (name) => (colours[name] ??= style.getPropertyValue(name));
    const [wide, tall] = [canvas.width / width, canvas.height / layers.length];
    const gap = Math.min(wide, tall) > 5 * devicePixelRatio ? Math.round(devicePixelRatio) : 0;
    const box = (row, column) => {
      const [x, y] = [Math.round(column * wide), Math.round(row * tall)];
      return [x, y, Math.max(1, Math.round((column + 1) * wide) - x - gap), Math.round((row + 1) * tall) - y - gap];
    };
    const marks = [];
    for (let row = 0; row < layers.length; row += 1) {
      for (let column = 0; column < width; column += 1) {
        const [x, y, w, tallness] = box(row, column);
        const { colour: name = "--own", strength = 0, height = 1, marked } = this.cell(row, column);
        Object.assign(pen, { globalAlpha: 1, fillStyle: colour("--grid") }).fillRect(x, y, w, tallness);
        Object.assign(pen, { globalAlpha: strength, fillStyle: colour(name) });
        if (strength) pen.fillRect(x, y + tallness * (1 - height), w, tallness * height);
        if (marked) marks.push([x + w / 2, y + tallness / 2]);
      }
    }
    Object.assign(pen, { globalAlpha: 1, fillStyle: colour("--ink"), strokeStyle: colour("--card"), lineWidth: devicePixelRatio });
    for (const [x, y] of marks) {
      pen.beginPath();
      pen.arc(x, y, Math.max(2 * devicePixelRatio, Math.min(wide, tall) * 0.34), 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    }
    const inside = aimed && aimed[0] < layers.length && aimed[1] < width;
    if (inside) Object.assign(pen, { strokeStyle: colour("--ink"), lineWidth: 2 * devicePixelRatio }).strokeRect(...box(...aimed));
    setText(this.readout, inside ? `Layer ${layers[aimed[0]]}, expert ${aimed[1]}: ${this.describe(...aimed)}` : HINT);
  }
}

// The entries of a map's key: a sample, drawn by its class, before its words.
export const key = (...entries) => h("p.key", {}, entries.map(([kind, words]) => h("span", {}, h(`i.${kind}`), words)));
