// The Blind test tab: two unnamed checkpoints answer, the visitor votes, and only then do the names arrive.

import { kindTerm } from "../checkpoint.js";
import { examplesFor, GoButton, requireText, submitOnEnter } from "../controls.js";
import { fill, h, setText, showNotice, whenChanged } from "../dom.js";
import { visible } from "../evaluate/figures.js";
import { Picker } from "../evaluate/picker.js";
import { follow } from "../evaluate/working.js";
import { defineTerms, term } from "../terms.js";
import { Ratings } from "./ratings.js";

const VOTES = { a: "A is better", b: "B is better", tie: "It's a tie", both_bad: "Both are bad" };

defineTerms({
  rating: "Like a chess rating, worked out from who beat whom (a Bradley-Terry model). The average is 1,000, and a lead of 200 points means winning about three rounds in four.",
  reach: "Few votes leave much room for luck. The true rating lies within this bar 19 times out of 20, and more votes make it shorter.",
});

// Those that need no download, if they are enough to play.
function suggest(run) {
  const here = run.checkpoints.filter((entry) => entry.downloaded);
  return here.length > 1 ? here : run.checkpoints.slice(0, 2);
}

class Side {
  constructor(letter) {
    this.letter = letter;
    this.name = h("div.name");
    this.mark = h("span.mark", { hidden: true }, "✓ Your pick");
    this.words = h("div.words", { tabIndex: 0, role: "group", "aria-label": `Reply ${letter}` });
    const top = h("div.top", {}, h("span.letter", { "aria-hidden": "true" }, letter), this.name, this.mark);
    this.element = h("section.side.card", { "data-letter": letter, "aria-label": `Checkpoint ${letter}` }, top, this.words);
  }

  conceal(hint) {
    this.mark.hidden = true;
    fill(this.name, h("h2", {}, `Mystery checkpoint ${this.letter}`), h("p.aside", {}, "Its name comes after your vote."));
    fill(this.words, h("p.empty", {}, hint));
  }

  // Drawn alike for every kind of checkpoint, or the layout would tell.
  say(prompt, reply) {
    fill(this.words, h("p.prompt", {}, prompt.trim()), reply ? h("p.reply", {}, visible(reply)) : h("p.aside", {}, "It wrote nothing."));
    this.words.scrollTop = 0;
  }

  reveal(revealed, entry) {
    const side = this.letter.toLowerCase();
    const engine = revealed[`${side}_engine`];
    this.mark.hidden = revealed.vote !== side;
    const facts = h("p.aside", {}, entry ? kindTerm(entry) : "No longer on offer", engine && [" · ", term("engine", engine)]);
    fill(this.name, h("h2", {}, entry?.label ?? revealed[side]), facts);
  }
}

class Blind {
  constructor(app, element) {
    this.app = app;
    this.round = null; // the one that awaits a vote
    this.box = h("textarea", { rows: 2, maxLength: 2000, "aria-label": "Your words", placeholder: "Type a few words, or pick an example" });
    submitOnEnter(this.box, () => this.start());
    this.go = new GoButton("Start a round", () => this.start());
    this.examples = h("div.examples", { role: "group", "aria-label": "Examples" });
    this.picker = new Picker(app, "Who plays", suggest, () => this.showExamples());
    this.players = h("div.players", {}, h("span", {}, "Players"), this.picker.parts);
    this.notice = h("p.notice", { role: "alert", hidden: true });
    this.sides = [new Side("A"), new Side("B")];
    this.question = h("p.question", { tabIndex: -1 });
    this.buttons = Object.entries(VOTES).map(([vote, label]) => h("button.button", { "data-vote": vote, onclick: () => this.vote(vote) }, label));
    this.again = h("button.button.primary.again", { onclick: () => this.start() }, "Play again");
    this.ballot = h("div.ballot.card", { role: "group", "aria-label": "Your vote" }, this.question, h("div.votes", {}, this.buttons), this.again);
    this.ratings = new Ratings(app);
    const form = h("div.composer.card", {}, h("div.entry", {}, this.box, h("div.actions", {}, this.go.element)), h("div.under", {}, this.examples, this.players), this.picker.chips);
    const intro = h("p.intro", {}, h("strong", {}, "Can you tell which is better?"), " Two ", term("checkpoint", "checkpoints"), ", drawn at random, get the same words. Vote for the better reply, and then see who wrote what.");
    element.classList.add("blind");
    fill(element, intro, form, this.notice, h("div.sides", {}, this.sides.map((side) => side.element)), this.ballot, this.ratings.element);
    this.picker.refresh();
    this.rest();
  }

  showExamples() {
    const examples = examplesFor(this.picker.entries, this.app.examples);
    const use = (text) => () => {
      this.box.value = text;
      this.start();
    };
    whenChanged(this.examples, examples, () => {
      fill(this.examples, h("span", {}, "Try"), examples.map((text) => h("button.chip", { onclick: use(text), title: text }, text.trim())));
      if (!this.box.value || this.box.value === this.suggested) this.box.value = this.suggested = examples[0] ?? "";
    });
  }

  ask(words, { open = false, cast = null } = {}) {
    setText(this.question, words);
    for (const button of this.buttons) {
      button.disabled = !open;
      button.classList.toggle("cast", button.dataset.vote === cast);
    }
    this.again.disabled = !cast;
  }

  rest() {
    this.sides.forEach((side) => side.conceal("Start a round, and its reply will appear here."));
    this.ask("Start a round to vote.");
  }

  // A whole run goes by its own id, so that not even the request holds a checkpoint's name.
  get pool() {
    const { entries } = this.picker;
    const whole = this.app.runs.find((run) => run.checkpoints.length === entries.length && entries.every((entry) => entry.run === run.id));
    return whole ? { run: whole.id } : { models: entries.map(({ id }) => id) };
  }

  async start() {
    if (this.go.stream || this.voting || !requireText(this.box, "Type a few words first, or pick an example.")) return;
    if (this.picker.entries.length < 2) return showNotice(this.notice, "A round needs two players. Press Choose checkpoints, and tick at least two.");
    const prompt = this.box.value;
    if (this.ballot.contains(document.activeElement)) this.question.focus({ preventScroll: true });
    this.round = null;
    showNotice(this.notice, null);
    this.picker.close();
    this.ratings.hide();
    const slow = this.picker.entries.some((entry) => !entry.downloaded) ? " A first download can take minutes." : "";
    this.sides.forEach((side) => side.conceal(`Both are writing. The replies will appear together.${slow}`));
    this.ask("Waiting for both replies…");
    const work = follow(this.app.server, "blind/round", { prompt, ...this.pool }, "replies", ({ round, a, b }) => {
      this.round = round;
      [a, b].forEach((reply, at) => this.sides[at].say(prompt, reply));
    });
    await this.go.follow(work, [this.examples, this.players]);
    showNotice(this.notice, await work.finished);
    if (!this.round) {
      this.rest();
      return this.ratings.show();
    }
    this.ask("Which reply is better?", { open: true });
    this.app.say("Both replies are ready. Read them, and vote.");
  }

  async vote(vote) {
    if (this.voting || !this.round) return;
    this.voting = true;
    try {
      const revealed = await this.app.server.json("blind/vote", { round: this.round, vote });
      const ids = [revealed.a, revealed.b];
      const entries = ids.map((id) => this.app.entries.get(id));
      this.round = null;
      showNotice(this.notice, null);
      this.sides.forEach((side, at) => side.reveal(revealed, entries[at]));
      this.ask(`Your vote is counted. ${this.remark(entries, revealed.vote)}`, { cast: revealed.vote });
      this.again.focus({ preventScroll: true });
      this.app.say(`Your vote is counted. A was ${entries[0]?.label ?? ids[0]}, and B was ${entries[1]?.label ?? ids[1]}.`);
      this.ratings.show(ids);
    } catch (error) {
      showNotice(this.notice, error.message);
      this.notice.scrollIntoView({ block: "nearest" });
    }
    this.voting = false;
  }

  // Within one stage of one run, a later step has had more training.
  remark([a, b], vote) {
    if (!a || !b || a.run !== b.run || a.stage !== b.stage || a.step === null || b.step === null || a.step === b.step) return "";
    const later = a.step > b.step ? "a" : "b";
    if (vote === later) return "You picked the one that had trained for longer.";
    return `${later.toUpperCase()} had trained for longer.`;
  }
}

export function mount(app, element) {
  const view = new Blind(app, element);
  return { show: () => view.round || view.go.stream || view.ratings.show() };
}
