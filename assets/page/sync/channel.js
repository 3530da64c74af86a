// The page's one line to the server. Each request repeats every event that has not been confirmed, and each answer
// every change, so any of them may come late, twice or never. docs/sync.md has the protocol.

// These set the pace only. Nothing is taken for lost, or for done, because time has passed.
const IDLE_MS = 1000; // between requests, while nothing happens
const PATIENCE_MS = 2000; // before a request with no answer is sent again; it doubles each time
const RETRY_MS = 150; // after a failure; so does this
const BUSY_MS = 10_000; // after the server had no room

const MOST_WAITING = 4; // requests; a browser opens only six connections to a server
const MOST_EVENTS = 100; // in one request
const MOST_CHARACTERS = 200_000; // in one request, besides its first event
const UNREACHABLE = "The server cannot be reached. It may be restarting. If this message stays, reload the page.";

/**
 * @typedef {object} Page
 * @property {() => string[]} showing the panels that are on screen
 * @property {(request: object, signal: AbortSignal) => Promise<Response>} post
 * @property {(changes: Change[], handled: number) => void} receive
 * @property {(words: string, status?: number) => void} report a trouble, or "" once it is over
 */

export class Channel {
  /** @type {(Happening & {number: number})[]} the events that the server has not confirmed */
  outbox = [];
  /** The number of the last answer that was taken. */
  drawn = 0;
  #count = 0; // of events
  #sent = 0; // the number of the last event that a request has carried
  /** @type {AbortController[]} */
  #waiting = [];
  /** @type {AbortController | undefined} only its end leads to the next request */
  #latest;
  #isCarrying = false; // whether the latest request is still out, and has events
  #setbacks = 0; // failures and repeats since the last answer
  #isBusy = false;
  #isRefused = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /** @param {Page} page */
  constructor(page) {
    this.page = page;
  }

  /**
   * Queue an event, and give its number. One that is not urgent waits for the answer that is on its way, and meanwhile
   * a later one of the same sort is folded into it.
   * @param {Happening} happening
   * @param {boolean} isUrgent
   */
  push(happening, isUrgent) {
    const last = this.outbox.at(-1);
    const isAlike = last?.edits && last.panel === happening.panel && last.action === happening.action;
    if (!isUrgent && isAlike && last.number > this.#sent) {
      last.edits = joined(last.edits ?? {}, happening.edits ?? {});
      last.given = happening.given;
    } else {
      this.outbox.push({ ...happening, number: ++this.#count });
    }
    if (isUrgent || !this.#isCarrying) this.sendIn(0);
    return this.#count;
  }

  /** @param {number} delay */
  sendIn(delay) {
    clearTimeout(this.#timer);
    if (!this.#isRefused) this.#timer = setTimeout(() => this.#send(), delay);
  }

  /** The visitor is back, and may have put right what the server refused. */
  resume() {
    this.#isRefused = false;
    this.sendIn(0);
  }

  async #send() {
    const showing = this.page.showing();
    if (!showing.length && !this.outbox.length && !this.#isBusy) return this.sendIn(IDLE_MS);
    const events = firstFew(this.outbox);
    const request = new AbortController();
    this.#sent = Math.max(this.#sent, events.at(-1)?.number ?? 0);
    this.#latest = request;
    this.#isCarrying = events.length > 0;
    if (this.#waiting.push(request) > MOST_WAITING) this.#waiting.shift()?.abort();
    clearTimeout(this.#timer);
    const patience = setTimeout(() => this.#repeat(), PATIENCE_MS * 2 ** Math.min(this.#setbacks, 3));
    this.#timer = patience;

    const { status, body } = await this.#fetch({ drawn: this.drawn, showing, events }, request.signal, patience);
    this.#waiting = this.#waiting.filter((other) => other !== request);
    if (status === 200) this.#take(body);
    if (request !== this.#latest) return;
    this.#isCarrying = false;
    if (status !== 200) this.#fail(status, body.error);
    else if (this.#isBusy) this.#send(); // with no timer, which a hidden tab would slow down; the server sets the pace
    else this.sendIn(this.outbox.length || this.page.showing().join() !== showing.join() ? 0 : IDLE_MS);
  }

  /**
   * Give an answer's status and body. The status is 0 if no whole answer came from our server.
   * @param {object} request
   * @param {AbortSignal} signal
   * @param {ReturnType<typeof setTimeout>} patience
   */
  async #fetch(request, signal, patience) {
    try {
      const response = await this.page.post(request, signal);
      if (this.#timer === patience) this.sendIn(30 * PATIENCE_MS); // a large answer is not asked for again as it arrives
      return { status: response.status, body: await response.json() };
    } catch {
      return { status: 0, body: {} };
    }
  }

  /** @param {Answer} answer */
  #take({ draw, handled, busy, changes }) {
    if (draw <= this.drawn) return; // a later answer, which held all of this one, came first
    const news = changes.filter((change) => change.draw > this.drawn);
    this.drawn = draw;
    this.outbox = this.outbox.filter(({ number }) => number > handled);
    this.#isBusy = busy;
    this.#setbacks = 0;
    this.page.report("");
    this.page.receive(news, handled);
  }

  #repeat() {
    if (++this.#setbacks > 2) this.page.report(UNREACHABLE);
    this.#send();
  }

  /**
   * @param {number} status
   * @param {string | undefined} words
   */
  #fail(status, words) {
    const isPassing = !words || status === 408 || status >= 500;
    if (isPassing) {
      if (++this.#setbacks > 2) this.page.report(UNREACHABLE);
      return this.sendIn(Math.min(2 * IDLE_MS, RETRY_MS * 2 ** this.#setbacks));
    }
    // Asking again would get the same answer, and leave a line in the server's log each time.
    this.#isRefused = status !== 429;
    this.sendIn(BUSY_MS);
    this.page.report(words, status);
  }
}

/**
 * @param {Edits} earlier
 * @param {Edits} later
 */
function joined(earlier, later) {
  const edits = { ...earlier };
  for (const [name, { was, now }] of Object.entries(later)) edits[name] = { was: name in earlier ? earlier[name].was : was, now };
  return edits;
}

/**
 * Give as many of the first events as fit in one request.
 * @template T
 * @param {T[]} events
 */
function firstFew(events) {
  let characters = 0;
  const fits = (/** @type {T} */ event) => (characters += JSON.stringify(event).length) <= MOST_CHARACTERS;
  return [...events.slice(0, 1), ...events.slice(1, MOST_EVENTS).filter(fits)];
}
