// One prompt and its reply, in one pane. A model's words are shown exactly as it wrote them.

import { fill, h, setText } from "./dom.js";
import * as format from "./format.js";
import { Words } from "./lens/words.js";
import { term } from "./terms.js";

const ENDINGS = { stop: "Finished", length: "Reached the length limit", cancelled: "Stopped" };
const AFTER_FORK = 32; // tokens, at least, that follow one picked near the length limit

// A model may answer before its check against float32 is over.
const PENDING = "Given before the model’s check against float32 was over.";
const FAILED = "Do not trust this: the model then failed its check against float32. Ask again, and it runs in a truer way.";
let failed = [];

function mark(element) {
  const hasFailed = failed.includes(element.dataset.check);
  element.className = hasFailed ? "notice" : "remark";
  setText(element, element.dataset.subject + (hasFailed ? FAILED : PENDING));
  return element;
}

// `ready` is the event that came with the reply.
export const checkRemark = (ready, subject = "") => ready?.check_id && mark(h("p", { "data-check": ready.check_id, "data-subject": subject }));

export const checkNotes = (ready) => (ready?.check_id ? [failed.includes(ready.check_id) ? FAILED : PENDING] : []);

export function markFailedChecks(page, ids) {
  failed = ids;
  page.querySelectorAll("[data-check]").forEach(mark);
}

export class Turn {
  // `actions` may have: request (what was asked), onToken(index), onFork(index, id), onUndo() and onDiff().
  constructor(round, kind, actions = {}) {
    this.round = round;
    this.kind = kind;
    this.actions = actions;
    this.text = "";
    this.notes = [];
    this.ended = false;
    this.words = new Words(actions);
    this.reply = this.words.element;
    this.footer = h("div.footer");
    const paragraph = h("p.words", {}, kind !== "chat" && h("span.given", {}, round.prompt), this.reply);
    if (actions.request) this.words.makeInspectable(paragraph);
    this.paragraph = paragraph;
    this.element = h("article.turn.writing", {}, kind === "chat" && h("p.asked", {}, round.prompt), paragraph, this.footer);
  }

  get tokens() {
    return this.words.tokens.length;
  }

  hear(event) {
    if (this.ended) return;
    if (event.type === "seed") this.seed = event.seed;
    if (event.type === "ready") this.ready = event;
    if (event.type === "started") this.started = event;
    if (event.type === "started" || event.type === "done") this.notes.push(...event.notes);
    this.text += event.text ?? "";
    if (event.type === "token") this.words.add(event);
    else if (event.text) this.words.write(event.text);
    if (event.type === "token" && this.tokens === this.actions.request?.reply_ids?.length) {
      Object.assign(this.words.tokens.at(-1).span, { title: "You picked this token." }).classList.add("forced");
    }
    if (event.type === "done") this.end(event);
    if (event.type === "failed" || event.type === "closed") this.end(null, event.message);
  }

  // The request for this reply with another token at `index`. The dice after it are the same.
  forked(index, id) {
    const { request } = this.actions;
    const reply_ids = [...this.words.tokens.slice(0, index).map((token) => token.event.id), id];
    const max_tokens = Math.max(request.settings.max_tokens, reply_ids.length + AFTER_FORK);
    return { ...request, reply_ids, settings: { ...request.settings, max_tokens, seed: this.seed } };
  }

  end(done, error) {
    this.ended = true;
    this.error = error;
    this.cutShort = done?.finish_reason === "cancelled";
    this.element.classList.remove("writing");
    this.element.classList.toggle("unfinished", this.cutShort || !this.tokens);
    const { onUndo, onDiff } = this.actions;
    const speed = done?.tokens_per_second;
    const count = this.started?.prompt_tokens;
    const heading = count === null ? "This was sent to the other server:\n" : `${format.whole(count ?? 0)} tokens went in:\n`;
    const exact = this.started && h("pre.exact", { hidden: true }, h("b", {}, heading), this.started.prompt);
    const toggle = (event) => {
      exact.hidden = !exact.hidden;
      event.target.setAttribute("aria-expanded", !exact.hidden);
      exact.scrollIntoView({ block: "nearest" });
    };
    fill(
      this.footer,
      error && h("p.notice", { role: "alert" }, error),
      this.tokens > 0 && checkRemark(this.ready),
      this.notes.map((note) => h("p.remark", {}, note)),
      onUndo && h("p.remark", {}, "You picked the outlined token. ", h("button.link.undo", { onclick: onUndo }, "Back to the original")),
      h(
        "div.meta",
        {},
        done && h("span.ending", {}, ENDINGS[done.finish_reason] + (this.tokens ? "" : " before it wrote anything")),
        Boolean(speed) && term("speed", `${format.speed(speed)} tokens a second`),
        exact && this.seed !== undefined && term("seed", `Seed ${this.seed}`),
        exact && h("button.link", { onclick: toggle, "aria-expanded": "false" }, "Exact prompt"),
        onDiff && this.text && h("button.link.to-diff", { onclick: onDiff, title: "See how likely each checkpoint finds this reply" }, "Diff this reply"),
      ),
      exact,
    );
  }
}
