// A reply as a row of tokens, each of which can show what else the model might have written.

import { h } from "../dom.js";
import { chanceRow, closeCard, inspectable } from "./card.js";
import { chance, level, piece, visible } from "./colours.js";
import { lensIsOn } from "./switch.js";

export const ALTERNATIVES = 5;

export class Words {
  // `actions` may have onToken(index) and onFork(index, id), now or later.
  constructor(actions) {
    this.actions = actions;
    this.element = h("span.reply");
    this.tokens = []; // {event, span, text}
    this.owing = []; // tokens whose text the server has held back, as it might have begun a stop string
  }

  makeInspectable(paragraph) {
    const onPick = (index) => this.actions.onToken?.(index);
    inspectable(paragraph, { label: "Reply", describe: (index) => this.describe(index), byPointer: lensIsOn, onPick });
  }

  add(event) {
    const span = h("span.token", { "data-index": this.tokens.length });
    if (event.chosen) span.dataset.sure = level(event.chosen.logprob);
    const token = { event, span, text: "" };
    this.tokens.push(token);
    this.owing.push(token);
    this.element.append(span);
    this.write(event.text);
    if (!event.end_of_text) return;
    this.owing = [];
    this.element.append(h("span.marker", { title: "The model ended one document here, and began another." }, "end of text"));
  }

  // Text goes to the tokens that spell it; whatever matches none goes to the latest.
  write(text) {
    const give = (token, part) => {
      token.text += part;
      token.span.textContent = visible(token.text);
      token.span.classList.toggle("break", token.text.startsWith("\n"));
      text = text.slice(part.length);
    };
    while (text && this.owing.length) {
      const token = this.owing[0];
      const owed = token.event.chosen?.piece.slice(token.text.length) ?? "";
      if (text.startsWith(owed)) give(this.owing.shift(), owed);
      else if (owed.startsWith(text)) give(token, text);
      else this.owing = [];
    }
    if (text && this.tokens.length) give(this.tokens.at(-1), text);
    else if (text) this.element.append(visible(text));
  }

  // Mark the token that holds this character of the reply, or no token for null.
  markParting(offset) {
    let end = 0;
    const found = offset === null ? null : this.tokens.find((token) => (end += token.text.length) > offset);
    if (found === this.parting) return;
    this.parting?.span.classList.remove("parting");
    this.parting = found;
    found?.span.classList.add("parting");
  }

  describe(index) {
    const { chosen, alternatives } = this.tokens[index].event;
    if (!chosen) return h("p", {}, "Chances are not available: this model runs on another server, which sends only text.");
    const choices = alternatives.some(({ id }) => id === chosen.id) ? alternatives : [...alternatives, chosen];
    const fork = (id) => () => {
      closeCard();
      this.actions.onFork(index, id);
    };
    const row = ({ id, piece: text, logprob }) =>
      chanceRow(piece(text), logprob, { marked: id === chosen.id, onclick: id !== chosen.id && this.actions.onFork && fork(id) });
    return [
      h("p", {}, "The model gave ", piece(chosen.piece), " a chance of ", h("b", {}, chance(chosen.logprob)), ". Its likeliest choices:"),
      h("div.rows", {}, choices.map(row)),
      this.actions.onFork && h("p.aside", {}, "Pick another, and it carries on from there."),
      this.tokens[index] === this.parting && h("p.aside", {}, "This is where the panes first part."),
    ];
  }

  // As the report wants them.
  get pieces() {
    return this.tokens.map(({ event, text }) => ({
      text,
      logprob: event.chosen?.logprob ?? null,
      others: event.alternatives.map((other) => [other.piece, Number(other.logprob.toFixed(3))]),
      end_of_text: event.end_of_text,
    }));
  }
}
