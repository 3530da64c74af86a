// Following work on the server, which sends a line of JSON for each thing that it has to say.

import { UNREACHABLE } from "../server.js";

// `finished` gives the message of whatever went wrong, or null once the `last` type has come or it was stopped.
export function follow(server, path, body, last, hear) {
  let reader = null;
  let stopped = false;
  async function read() {
    reader = (await server.send(path, body)).body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    while (!stopped) {
      const { done, value } = await reader.read().catch(() => ({ done: true }));
      if (done) return stopped ? null : UNREACHABLE;
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      for (const message of lines.map((line) => JSON.parse(line))) {
        if (message.type === "failed") return message.message;
        if (message.type) hear(message);
        if (message.type === last) return null;
      }
    }
    return null;
  }
  // The server stops when the connection closes.
  const close = () => reader?.cancel().catch(() => {});
  const stop = () => {
    stopped = true;
    close();
  };
  return { stop, finished: read().catch((error) => error.message).finally(close) };
}
