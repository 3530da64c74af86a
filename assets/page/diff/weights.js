// How far each layer's weights moved between Before and After.

import { fill, h } from "../dom.js";
import { term } from "../terms.js";
import { bar, panel, scroller } from "./parts.js";

const PARTS = { attention: "Attention", mlp: "Feed-forward", norm: "Scaling", other: "Other" };
const OUTSIDE = { embedding: "Input (embeddings)", output: "Output", norm: "Last scaling", attention: "Other attention", mlp: "Other feed-forward", other: "Other" };

const percent = (share) => (share === null ? "not available" : `${(100 * share).toLocaleString("en", { maximumSignificantDigits: share < 1 ? 2 : 3 })}%`);

function table({ layers, outside }) {
  const parts = Object.keys(PARTS).filter((part) => layers.some((layer) => part in layer.parts));
  const outer = (part) => ({ name: OUTSIDE[part], moved: outside[part], parts: {} });
  const rows = [
    ...Object.keys(outside).filter((part) => part === "embedding").map(outer),
    ...layers.map((layer) => ({ name: `Layer ${layer.layer}`, ...layer })),
    ...Object.keys(outside).filter((part) => part !== "embedding").map(outer),
  ];
  const most = Math.max(...rows.map((row) => row.moved ?? 0)) || 1;
  const line = (row) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, row.name),
      h("td", {}, h("span.measure", {}, percent(row.moved), row.moved !== null && bar(row.moved / most))),
      parts.map((part) => h("td", {}, part in row.parts && percent(row.parts[part]))),
    );
  const columns = [term("layer", "Layer"), "Moved by", ...parts.map((part) => (part === "other" ? PARTS[part] : term(part, PARTS[part])))];
  const head = h("tr", {}, columns.map((column) => h("th", { scope: "col" }, column)));
  return scroller("Movement by layer", h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(line))));
}

// It starts at once, and reads the files without loading a model.
export function weightMovement(app, before, after) {
  const body = h("div", {}, h("p.none", {}, "Reading the weights…"));
  let settled = false;
  const stream = app.server.stream("weights", { before, after }, [
    (event) => {
      if (settled) return;
      if (event.type === "reading") fill(body, h("p.none", {}, `Reading the weights… ${Math.round(100 * event.share)}%`));
      if (event.message) fill(body, h("p.remark", {}, event.message));
      if (event.type === "moved") {
        const { moved } = event.result;
        const overall = moved === 0 ? "Nothing moved: their weights are identical." : moved !== null && `All together, they moved by ${percent(moved)}.`;
        fill(body, overall && h("p.overall", {}, overall), table(event.result));
      }
      settled = event.type !== "reading";
    },
  ]);
  const about = ["The ", term("parameters", "weights"), " are the numbers that training adjusts. This is how far they moved from Before to After, against their own size."];
  return { element: panel("weights", "Where the model changed", about, body), stop: () => settled || stream.stop(0) };
}
