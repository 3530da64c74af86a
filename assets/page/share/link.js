// Links that restore a view. What they hold comes after the "#", which a browser sends to no server.

import { h } from "../dom.js";

// `values` are [name, value] pairs; a name may repeat.
export function makeLink(app, tab, values) {
  const link = new URL(app.server.root);
  link.search = new URLSearchParams({ tab });
  link.hash = new URLSearchParams(values.filter(([, value]) => (value ?? "") !== ""));
  return link.href;
}

// What the page's address holds for this tab, if anything.
export function linked(tab) {
  const values = new URLSearchParams(location.hash.slice(1));
  return (new URLSearchParams(location.search).get("tab") ?? "compare") === tab && values.has("model") ? values : null;
}

// The link's checkpoints that are on offer, and a line that tells of the link and of any that are not.
export function linkedModels(app, values, button) {
  const named = values.getAll("model").slice(0, 100);
  const missing = named.filter((id) => !app.entries.has(id));
  const words = missing.length
    ? h("p.notice.from-link", { role: "alert" }, `This link names checkpoints that are not on offer here: ${missing.join(", ")}. Check the choice before you press ${button}.`)
    : h("p.remark.from-link", {}, `Someone shared this with you. Press ${button} to see what they saw.`);
  return { models: named.filter((id) => app.entries.has(id)), words };
}

// A link pasted over another differs only after the "#", so the browser would not load it.
addEventListener("hashchange", () => new URLSearchParams(location.hash.slice(1)).has("model") && location.reload());
