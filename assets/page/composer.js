// The prompt box, its examples, and the buttons that act on all panes at once.

import { examplesFor, requireText, reveal, submitOnEnter } from "./controls.js";
import { fill, h, whenChanged } from "./dom.js";
import { dismiss } from "./experts/plan.js";
import { lensLegend, lensSwitch } from "./lens/switch.js";
import { gather } from "./share/compare.js";
import { shareButton } from "./share/dialog.js";

export class Composer {
  constructor(app, form) {
    this.app = app;
    this.form = form;
    this.box = form.elements.prompt;
    this.buttons = Object.fromEntries(["send", "stop", "retry", "clear"].map((name) => [name, form.querySelector(`.${name}`)]));
    this.examples = form.querySelector(".examples");
    this.round = null; // the last prompt that was sent
    this.running = null;
    this.untouched = true;

    form.onsubmit = (event) => {
      event.preventDefault();
      this.submit();
    };
    this.box.oninput = () => (this.untouched = false);
    submitOnEnter(this.box, () => this.submit());
    this.buttons.stop.onclick = () => this.stop();
    this.buttons.retry.onclick = () => this.send({ prompt: this.round.prompt, retries: this.round });
    this.buttons.clear.onclick = () => this.clear();

    const fold = form.querySelector(".fold");
    const settings = form.querySelector("#shared-settings");
    settings.append(app.shared.element);
    form.querySelector(".tools").prepend(lensSwitch());
    fold.before(shareButton(app, () => gather(app)));
    form.after(lensLegend(h("span", {}, "◆ where the panes first part.")));
    fold.onclick = () => {
      settings.hidden = !settings.hidden;
      fold.setAttribute("aria-expanded", !settings.hidden);
    };
  }

  // What a link brought: its prompt, and a line about it.
  restore(prompt, words) {
    this.box.value = prompt ?? "";
    this.untouched = prompt === null;
    this.form.before((this.fromLink = words));
  }

  showExamples(defaults) {
    const examples = examplesFor(this.app.panes.map((pane) => pane.entry), defaults);
    whenChanged(this.examples, examples, () => {
      const chip = (text) => h("button.chip", { onclick: () => this.useExample(text), title: text }, text.trim());
      fill(this.examples, h("span", {}, "Try"), examples.map(chip));
      if (this.untouched && !this.round) this.box.value = examples[0];
    });
  }

  useExample(text) {
    this.box.value = text;
    this.submit();
  }

  submit() {
    const prompt = this.box.value;
    if (this.running || !requireText(this.box, "Type a few words first, or pick an example.")) return;
    // A chat moves on to the next message; a beginning is worth keeping, to edit and try again.
    if (this.app.panes.some((pane) => pane.entry.kind === "chat")) this.box.value = "";
    this.send({ prompt });
  }

  async send(round) {
    let stopped = false;
    const panes = [...this.app.panes];
    const stop = () => {
      stopped = true;
      panes.forEach((pane) => dismiss(pane.plan));
    };
    this.running = [{ stop }];
    this.showButtons();
    reveal(panes[0].element, 300);
    const approved = await Promise.all(panes.map((pane) => pane.approve()));
    const going = panes.filter((pane, index) => approved[index] && this.app.panes.includes(pane) && !stopped);
    if (going.length) await this.follow(round, going);
    else this.box.value ||= round.prompt;
    this.running = null;
    this.showButtons();
  }

  async follow(round, panes) {
    this.round = round;
    this.fromLink?.remove();
    const asks = panes.map((pane) => pane.ask(round));
    const listeners = asks.map(({ job }) => job.listen);
    const stream = this.app.server.stream("ask", { panes: asks.map((ask) => ask.request) }, listeners);
    asks.forEach(({ job }, lane) => (job.stop = () => stream.stop(lane)));
    this.running = asks.map(({ job }) => job);
    this.showButtons();
    this.app.say("The models are writing.");
    await stream.finished;
    this.app.say("The replies are ready.");
  }

  stop() {
    this.running?.forEach((job) => job.stop());
    this.app.panes.forEach((pane) => pane.turns.at(-1)?.ended === false && pane.job?.stop());
  }

  clear() {
    this.stop();
    this.round = null;
    this.app.panes.forEach((pane) => pane.clear());
    this.showButtons();
    this.box.focus();
  }

  showButtons() {
    const { send, stop, retry, clear } = this.buttons;
    const busy = Boolean(this.running);
    const focused = [send, stop, retry, ...this.examples.children].includes(document.activeElement);
    send.hidden = busy;
    stop.hidden = !busy;
    retry.disabled = busy || !this.round;
    clear.disabled = !this.round;
    this.examples.inert = busy;
    if (focused) (busy ? stop : send).focus({ preventScroll: true });
  }
}
