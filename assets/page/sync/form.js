// The browser's half of one Panel. It turns what the visitor does into events, and the server's changes into updates of
// Gradio's components. Gradio calls `read`, `act`, `write` and `written` with the fields' values; see wiring.py.

import { forTab } from "./storage.js";

/**
 * @param {unknown} one
 * @param {unknown} other
 */
const isSame = (one, other) => JSON.stringify(one ?? "") === JSON.stringify(other ?? "");

export class Form {
  /** @type {Map<number, unknown>} each field's value, as last read or written */
  #values = new Map();
  /** @type {Map<number, number>} the number of the event with each field's last edit */
  #editedIn = new Map();
  /** @type {Map<number, number>} for a value that waits to be written, the last event that the server had handled */
  #answers = new Map();
  /** @type {Map<number, unknown>} what each field that is being written held before */
  #replaced = new Map();
  /** @type {Map<number, Record<string, unknown>>} the properties that wait to be written, by component */
  #pending = new Map();
  /** @type {Map<number, {html: string, tokens: Record<string, string>, stamp: number}>} */
  #drawings = new Map();
  /** @type {Change[]} the effects that follow the next write */
  #effects = [];
  /** @type {Change[]} and those that follow this one */
  #dueEffects = [];
  isWriting = false;
  /** @type {string | null} the text of the box in which Enter was last pressed, at that moment */
  entered = null;

  /**
   * @param {Layout} layout
   * @param {object} page
   * @param {(event: string) => void} page.trigger one of the wire's Gradio events
   * @param {(happening: Happening, isUrgent: boolean) => number} page.push
   * @param {() => void} page.onUploaded
   * @param {(effects: Change[]) => void} page.onWritten
   */
  constructor(layout, page) {
    this.layout = layout;
    this.page = page;
    for (const { id, value } of layout.fields) this.#values.set(id, value);
  }

  /** Tell the server what was kept from before a reload, and of anything that was typed before this script ran. */
  open() {
    const { panel, fields } = this.layout;
    const drafts = fields.map(({ name }) => [name, forTab.get(this.#draftKey(name))]).filter(([, text]) => text);
    this.page.push({ panel, opening: { saved: forTab.get(this.#savedKey), drafts: Object.fromEntries(drafts) } }, true);
    this.page.trigger("input");
  }

  /** @param {unknown[]} values */
  read(values) {
    this.#report(values, {}, false);
  }

  /**
   * @param {number} action
   * @param {unknown[]} values the fields', and then what the action is given
   */
  act(action, values) {
    const count = this.layout.fields.length;
    const { kind, event, source } = this.layout.actions[action];
    const given = kind === "upload" ? /** @type {{path: string}[]} */ ([values[count]].flat()).map(({ path }) => path) : values[count];
    const current = values.slice(0, count);
    this.#report(event === "submit" ? this.#asEntered(source, current) : current, { action, given }, kind !== "slide");
    this.read(current);
    if (kind === "upload") this.page.onUploaded();
  }

  /**
   * Give the values as they were when Enter was pressed in a box. Gradio reads them a little later, by which time the
   * next message may have been begun.
   * @param {number} box
   * @param {unknown[]} values
   */
  #asEntered(box, values) {
    const { entered } = this;
    this.entered = null;
    if (entered === null) return values;
    return values.map((value, index) => (this.layout.fields[index].id === box && String(value).startsWith(entered) ? entered : value));
  }

  /**
   * Take an event from a view, if it is one of this panel's.
   * @param {Element} source
   * @param {{name: string, data: unknown}} event
   */
  hear(source, { name, data }) {
    for (const [action, { view, event, kind }] of this.layout.actions.entries()) {
      if (view && event === name && source.closest(`[id="${view}"]`)) this.#report([], { action, given: data }, kind !== "slide");
    }
  }

  /**
   * @param {Change[]} changes
   * @param {number} handled
   */
  receive(changes, handled) {
    for (const change of changes) {
      const { target, name, value } = change;
      if (target === null) this.#effects.push(change);
      else if (name === "saved") forTab.set(this.#savedKey, value);
      else if (name === "html" || name === "texts") this.#queue(target, "value", this.#drawing(target, change));
      else this.#queue(target, name, value);
      if (target !== null && name === "value") this.#answers.set(target, handled);
    }
    this.flush();
  }

  /** Have Gradio write what waits. Writes take turns: each ends in `written`. */
  flush() {
    const writable = [...this.#pending].filter(([id, props]) => Object.keys(props).join() !== "choices" || !this.#isSearched(id));
    if (this.isWriting || !(writable.length || this.#effects.length)) return;
    this.isWriting = true;
    const setsField = writable.some(([id, props]) => this.#values.has(id) && "value" in props);
    this.page.trigger(setsField ? "apply" : "tick");
  }

  /**
   * Give Gradio an update, or nothing, for each output.
   * @param {unknown[]} values
   */
  write(values) {
    this.read(values);
    this.#dueEffects = this.#effects.splice(0);
    return this.layout.outputs.map(({ id }) => {
      const { value, choices, ...update } = this.#pending.get(id) ?? {};
      const later = /** @type {Record<string, unknown>} */ ({});
      // New choices would undo the visitor's search.
      if (choices) (this.#isSearched(id) ? later : update).choices = choices;
      // The value comes last, after the limits and choices that it must fit.
      if (value !== undefined && !this.#values.has(id)) update.value = value;
      else if (value !== undefined && !values.length) later.value = value; // no field is set unread
      else if (value !== undefined && this.#takes(id, value)) update.value = value;
      if (Object.keys(later).length) this.#pending.set(id, later);
      else this.#pending.delete(id);
      return Object.keys(update).length ? { __type__: "update", ...update } : undefined;
    });
  }

  /** @param {unknown[]} values */
  written(values) {
    this.#replaced.clear();
    this.isWriting = false;
    this.read(values);
    this.flush();
    this.page.onWritten(this.#dueEffects.splice(0));
  }

  /**
   * Say whether the server's value is to be written into a field, and if so record it. One that crossed an edit is not:
   * the server answers that edit with what the field should then hold.
   * @param {number} id
   * @param {unknown} value
   */
  #takes(id, value) {
    if ((this.#editedIn.get(id) ?? 0) > (this.#answers.get(id) ?? 0)) return false;
    const key = this.#draftKey(this.layout.fields.find((field) => field.id === id)?.name ?? "");
    if (forTab.get(key) !== value) forTab.set(key, "");
    if (value === this.#values.get(id)) return false;
    this.#replaced.set(id, this.#values.get(id));
    this.#values.set(id, value);
    return true;
  }

  /**
   * Queue the edits that these values show, with an action if there is one.
   * @param {unknown[]} values
   * @param {{action?: number, given?: unknown}} action
   * @param {boolean} isUrgent
   */
  #report(values, action, isUrgent) {
    const { panel, fields, longestText } = this.layout;
    // One character too many is enough for the server to refuse it, and the whole might not fit in a request.
    const cut = (/** @type {unknown} */ value) => (typeof value === "string" && value.length > longestText ? [...value].slice(0, longestText + 1).join("") : value);
    const edits = /** @type {Edits} */ ({});
    const edited = [];
    for (const [index, now] of values.entries()) {
      const { id, name, isText } = fields[index];
      const isUnwritten = this.#replaced.has(id) && isSame(now, this.#replaced.get(id));
      if (isUnwritten || isSame(now, this.#values.get(id))) continue;
      edits[name] = { was: cut(this.#values.get(id)), now: cut(now) };
      edited.push(id);
      this.#values.set(id, now);
      this.#replaced.delete(id);
      if (isText) forTab.set(this.#draftKey(name), String(cut(now)));
    }
    if (!edited.length && action.action === undefined) return;
    const number = this.page.push({ panel, edits, ...action }, isUrgent);
    for (const id of edited) this.#editedIn.set(id, number);
  }

  /**
   * @param {number} id
   * @param {string} name
   * @param {unknown} value
   */
  #queue(id, name, value) {
    this.#pending.set(id, { ...this.#pending.get(id), [name]: value });
  }

  /**
   * Give a view's whole value after this change of its HTML or of its growing texts.
   * @param {number} id
   * @param {Change} change
   */
  #drawing(id, { draw, name, value }) {
    const drawing = { html: "", tokens: /** @type {Record<string, string>} */ ({}), ...this.#drawings.get(id), stamp: draw };
    if (name === "html") drawing.html = value;
    else drawing.tokens = Object.fromEntries(Object.entries(value).map(([key, [isKept, added]]) => [key, (isKept ? (drawing.tokens[key] ?? "") : "") + added]));
    this.#drawings.set(id, drawing);
    return drawing;
  }

  /** @param {number} id */
  #isSearched(id) {
    const element = this.layout.outputs.find((output) => output.id === id)?.element;
    return Boolean(element && document.activeElement?.matches(`[id="${element}"] [role=combobox]`));
  }

  get #savedKey() {
    return `stepscope-saved ${this.layout.page} ${this.layout.panel}`;
  }

  /** @param {string} name */
  #draftKey(name) {
    return `stepscope-draft ${this.layout.page} ${this.layout.panel} ${name}`;
  }
}
