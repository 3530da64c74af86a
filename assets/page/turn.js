// One prompt and its reply, in one pane. A model's words are shown exactly as it wrote them.

import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { term } from "./terms.js";

const ENDINGS = { stop: "Finished", length: "Reached the length limit", cancelled: "Stopped" };

// Control characters are invisible, and an untrained model writes many: draw them as their symbols.
const visible = (text) =>
  text.replace(/[\x00-\x08\x0b-\x1f]/g, (character) => String.fromCharCode(0x2400 + character.charCodeAt(0)));

export class Turn {
  constructor(round, kind) {
    this.round = round;
    this.text = "";
    this.tokens = 0;
    this.notes = [];
    this.ended = false;
    this.reply = h("span.reply");
    this.footer = h("div.footer");
    const words =
      kind === "chat"
        ? [h("p.asked", {}, round.prompt), h("p.words", {}, this.reply)]
        : h("p.words", {}, h("span.given", {}, round.prompt), this.reply);
    this.element = h("article.turn.writing", {}, words, this.footer);
  }

  hear(event) {
    if (this.ended) return;
    if (event.type === "seed") this.seed = event.seed;
    if (event.type === "started") this.started = event;
    if (event.type === "started" || event.type === "done") this.notes.push(...event.notes);
    if (event.type === "token") this.tokens += 1;
    if (event.text) this.write(event.text);
    if (event.end_of_text) {
      this.reply.append(h("span.marker", { title: "The model ended one document here, and began another." }, "end of text"));
    }
    if (event.type === "done") this.end(event);
    if (event.type === "failed" || event.type === "closed") this.end(null, event.message);
  }

  write(text) {
    this.text += text;
    const last = this.reply.lastChild;
    if (last instanceof Text) last.appendData(visible(text));
    else this.reply.append(visible(text));
  }

  end(done, error) {
    this.ended = true;
    this.error = error;
    this.element.classList.remove("writing");
    const speed = done?.tokens_per_second;
    const exact =
      this.started &&
      h("pre.exact", { hidden: true }, h("b", {}, `${format.whole(this.started.prompt_tokens)} tokens went in:\n`), this.started.prompt);
    const toggle = (event) => {
      exact.hidden = !exact.hidden;
      event.target.setAttribute("aria-expanded", !exact.hidden);
      exact.scrollIntoView({ block: "nearest" });
    };
    fill(
      this.footer,
      error && h("p.notice", { role: "alert" }, error),
      this.notes.map((note) => h("p.remark", {}, note)),
      h(
        "div.meta",
        {},
        done && h("span.ending", {}, ENDINGS[done.finish_reason] + (this.tokens ? "" : " before it wrote anything")),
        speed && term("speed", `${format.speed(speed)} tokens a second`),
        exact && term("seed", `Seed ${this.seed}`),
        exact && h("button.link", { onclick: toggle, "aria-expanded": "false" }, "Exact prompt"),
      ),
      exact,
    );
  }
}
