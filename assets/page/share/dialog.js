// The Share dialog: a link, and what is on screen as one file.

import { h, setText, showNotice } from "../dom.js";
import { checkNotes } from "../turn.js";

async function download(app, report, notice) {
  showNotice(notice, null);
  try {
    const href = URL.createObjectURL(await (await app.server.send("report", report)).blob());
    h("a", { href, download: "stepscope.html" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    showNotice(notice, error.message);
  }
}

// `report` is null while there is nothing to save, and undefined in a view that has no report.
function openDialog(app, { link, remark, report }) {
  const box = h("input", { type: "text", readOnly: true, value: link, "aria-label": "Link", onfocus: () => box.select() });
  const said = h("p.aside", { role: "status" }, remark ?? "It holds the checkpoints, your words and the settings. Nothing is kept on the server.");
  const notice = h("p.notice", { role: "alert", hidden: true });
  const copy = async () => {
    box.select();
    // Inside another site's frame, or without https, the clipboard is closed to scripts.
    const copied = (await navigator.clipboard?.writeText(link).then(() => true, () => false)) || document.execCommand("copy");
    setText(said, copied ? "Copied. Paste it anywhere." : "The link is selected: copy it with Ctrl+C, or a long press.");
  };
  const saving = report !== undefined && [
    h("h3", {}, "Save it as a page"),
    h("p.aside", {}, report ? "One file with the replies, their token colours and the curve. It works offline." : "There are no replies to save yet."),
    h("button.button.save", { disabled: !report, onclick: () => download(app, report, notice) }, "Download the page"),
  ];
  const dialog = h(
    "dialog.share",
    { "aria-label": "Share", onclose: () => dialog.remove(), onclick: (event) => event.target === dialog && dialog.close() },
    h(
      "div",
      {},
      h("div.line", {}, h("h2", {}, "Share"), h("button.link", { onclick: () => dialog.close() }, "Close")),
      h("h3", {}, "Send a link"),
      h("div.line", {}, box, h("button.button.primary.copy", { onclick: copy, autofocus: true }, "Copy")),
      said,
      saving,
      notice,
    ),
  );
  app.page.append(dialog);
  dialog.showModal();
}

export const shareButton = (app, gather) => h("button.link.share-button", { onclick: () => openDialog(app, gather()) }, "Share");

// These turns of one checkpoint, as the report wants them.
export function reportCard(model, turns, more = {}) {
  const { ready, actions } = turns[0];
  const { temperature, top_k, top_p, repetition_penalty, stop } = actions.request.settings;
  const settings = [
    `temperature ${temperature}`,
    `top-k ${top_k}`,
    top_p < 1 && `top-p ${top_p}`,
    repetition_penalty !== 1 && `repetition penalty ${repetition_penalty}`,
    stop.length && `stop at ${JSON.stringify(stop[0])}`,
    actions.request.system && `system prompt: ${actions.request.system}`,
  ];
  const reply = (turn) => {
    const picked = turn.actions.request.reply_ids?.length;
    const notes = [picked && `Token ${picked} was picked by hand.`, (turn.cutShort || !turn.ended) && "This reply was cut short."];
    return { pieces: turn.words.pieces, seed: turn.seed, error: turn.error, notes: [...checkNotes(turn.ready), ...turn.notes, ...notes.filter(Boolean)] };
  };
  const engine = ready ? `${ready.runtime} · ${ready.precision}` : "";
  return { model, engine, settings: settings.filter(Boolean).join(" · "), replies: turns.map(reply), ...more };
}
