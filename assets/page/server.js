// Talking to the routes under /page.

export const UNREACHABLE = "The server cannot be reached. It may be restarting: try again in a moment.";

export class Server {
  constructor(root) {
    this.root = root;
  }

  url(path) {
    return new URL(`page/${path}`, this.root);
  }

  async send(path, body) {
    const isFile = body instanceof Blob;
    const options = body && {
      method: "POST",
      headers: { "Content-Type": isFile ? "application/octet-stream" : "application/json" },
      body: isFile ? body : JSON.stringify(body, (_, value) => value?.toWellFormed?.() ?? value),
    };
    const response = await fetch(this.url(path), options).catch(() => null);
    if (response?.ok) return response;
    const refusal = await response?.json().catch(() => null);
    throw new Error(refusal?.error ?? UNREACHABLE);
  }

  async json(path, body) {
    return (await this.send(path, body)).json();
  }

  // Each listener hears one lane's events. `finished` settles after the last, and never rejects.
  stream(path, body, listeners) {
    let giveTicket;
    const ticket = new Promise((resolve) => (giveTicket = resolve));
    const hear = (event) => {
      if (event.type !== "ticket") return listeners[event.lane](event);
      giveTicket(event.ticket);
      event.seeds?.forEach((seed, lane) => listeners[lane]({ type: "seed", seed }));
    };
    const finished = this.send(path, body)
      .then((response) => readLines(response, (line) => JSON.parse(line).forEach(hear)).catch(() => {}))
      .catch((error) => error.message)
      .then((message) => listeners.forEach((listen) => listen({ type: "closed", message: message ?? UNREACHABLE })));
    // A stop that cannot be delivered needs no message of its own: the stream has broken too.
    const stop = async (lane) => this.json("stop", { ticket: await ticket, lane }).catch(() => {});
    return { finished, stop };
  }
}

async function readLines(response, onLine) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    lines.forEach(onLine);
  }
}
