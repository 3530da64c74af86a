// What a large model will take, said before it is loaded. A very large one waits for the visitor's word.

import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { term } from "../terms.js";

const SHOWN = 1e9; // bytes from which the plan is shown beside the load
const ASKED = 10e9; // and from which the load waits for a yes
const approved = new Set();
const pending = new WeakMap(); // by element: ends the question that it shows

function summary(plan) {
  const { on_demand: demand, bandwidth_bytes_per_second: speed } = plan;
  const row = (label, value, more) => h("div", {}, h("dt", {}, label), h("dd", {}, value), more && h("dd.more", {}, more));
  const cold = demand?.uncached_seconds_per_token > 1.2 * plan.seconds_per_token && `${format.seconds(demand.uncached_seconds_per_token)} at first`;
  return [
    h(
      "dl",
      {},
      row(term("memory", "Memory"), format.bytes(plan.ram_bytes), `of ${format.bytes(plan.ram_cap_bytes)}`),
      row("Disk", format.bytes(plan.disk_bytes), demand && "at most"),
      row("Download", plan.download_bytes ? format.bytes(plan.download_bytes) : "none", plan.download_bytes > 0 && `about ${format.seconds(plan.download_seconds)}`),
      row(term("speed", "Each token"), `about ${format.seconds(plan.seconds_per_token)}`, cold),
    ),
    speed && h("p.hint", {}, `At ${format.bytes(speed)} a second, as measured just now.`, demand && ` Each token needs ${format.bytes(demand.uncached_bytes_per_token)} of experts, fetched unless they are cached.`),
    plan.warnings.map((warning) => h("p.notice", {}, warning)),
  ].flat();
}

// Resolves to whether the load should go ahead.
export async function approve(app, entry, element) {
  pending.get(element)?.(false);
  if (approved.has(entry.id) || app.states[entry.id] || !(entry.size >= SHOWN || (entry.on_demand && !entry.size))) return true;

  const { promise, resolve } = Promise.withResolvers();
  let [open, going] = [true, false];
  const close = (answer) => {
    if (open) fill(element);
    open = false;
    resolve(answer);
    app.removeEventListener("pulse", onPulse);
  };
  const onPulse = () => going && app.states[entry.id]?.runtime && close(true);
  pending.set(element, close);
  app.addEventListener("pulse", onPulse);
  const show = (...parts) => open && fill(element, h("div.plan", { role: "group", "aria-label": `What ${entry.label} needs` }, parts.flat()));
  const no = () => h("button.button.not-now", { onclick: () => close(false) }, "Not now");
  const yes = () => h("button.button.primary.load-it", { onclick: () => approved.add(entry.id) && close(true) }, "Load it");

  show(h("p", { role: "status" }, "Working out what this model needs…"), h("div.choices", {}, no()));
  const ask = (parts, fits = true) => show(parts, h("div.choices", {}, fits && yes(), no()));
  app.server.json("experts/plan", { model: entry.id }).then(
    (plan) => {
      const parts = [h("p", {}, h("strong", {}, "This is a large model."), " It needs:"), ...summary(plan)];
      if (plan.file_bytes >= ASKED || !plan.fits) return ask(parts, plan.fits);
      going = true;
      show(parts);
      resolve(true);
    },
    // The load will meet the same trouble and report it; but one that large does not start unannounced.
    (error) => (entry.size >= ASKED ? ask([h("p.notice", { role: "alert" }, error.message)]) : close(true)),
  );
  return promise;
}

// The pane has moved on: take its plan away, and answer its question with no.
export const dismiss = (element) => pending.get(element)?.(false);
