// A faulty network for the page's calls to its server. It is put in the page before the page's own scripts.

(() => {
  const realFetch = window.fetch;
  const realSetTimeout = window.setTimeout;
  const HASTE = 3; // while the network is faulty, its delays and the page's patience pass this much faster
  window.setTimeout = (action, ms = 0, ...rest) => realSetTimeout(action, (seed || held) && ms > 500 ? ms / HASTE : ms, ...rest);
  const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  const lost = () => Promise.reject(new TypeError("lost"));
  let [seed, held] = [0, null];
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;

  async function answerAfter(call, wait) {
    const response = await call();
    const body = await response.blob();
    await wait;
    return new Response(body, response);
  }

  const faults = {
    none: (call) => call(),
    lateRequest: (call) => sleep(1200 * random()).then(call),
    lateAnswer: (call) => answerAfter(call, sleep(1200 * random())),
    overdueAnswer: (call) => answerAfter(call, sleep(2600)),
    lostRequest: lost,
    lostAnswer: (call) => call().then(lost),
    silence: (call) => answerAfter(call, new Promise(() => {})),
    repeat: (call) => {
      sleep(2000 * random()).then(call).catch(() => {});
      return call();
    },
  };
  const draws = [...Object.keys(faults), "none", "none", "none", "lateRequest", "lateAnswer", "lostAnswer"];

  window.network = {
    counts: {},
    heldCalls: [],
    fail: (wanted) => (seed = wanted * 7919),
    mend: () => (seed = 0),
    hold() {
      held = new Promise((resolve) => (this.release = () => resolve((held = null))));
    },
  };

  window.fetch = (address, options) => {
    const call = () => realFetch(address, options);
    if (options?.method !== "POST" || String(address).includes("/upload")) return call();
    if (held) {
      window.network.heldCalls.push(options.body);
      return answerAfter(call, held);
    }
    const fault = seed ? draws[Math.floor(random() * draws.length)] : "none";
    window.network.counts[fault] = (window.network.counts[fault] ?? 0) + 1;
    return faults[fault](call);
  };
})();
