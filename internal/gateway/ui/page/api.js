// Calls to the server that served this page. The API key lasts as long as the tab.

// Refusal is an error that the server sent.
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Unreachable is a call that the server didn't answer, or didn't finish answering.
export class Unreachable extends Error {}

let apiKey = "";
try {
  apiKey = sessionStorage.getItem("hotseat-key") ?? "";
} catch {
  // A browser that blocks storage asks for the key on each visit.
}

// useKey keeps a key if the server takes it, and otherwise throws.
export async function useKey(key) {
  await call("GET", "admin/status", { key });
  apiKey = key;
  try {
    sessionStorage.setItem("hotseat-key", key);
  } catch {
    // As above.
  }
}

// A header is a string of bytes, so a key's other letters go as UTF-8, as they do from curl.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function overNetwork(promise, message = "The server isn't answering.") {
  try {
    return await promise;
  } catch {
    throw new Unreachable(message);
  }
}

// call gives a successful response, or throws a Refusal with the server's words.
export async function call(method, path, { body, signal, key = apiKey } = {}) {
  const headers = key ? { Authorization: `Bearer ${asBytes(key)}` } : {};
  const request = new Request(path, { method, headers, signal, body: body && JSON.stringify(body) });
  const response = await overNetwork(fetch(request));
  if (!response.ok) {
    const reply = await response.json().catch(() => ({}));
    throw new Refusal(response.status, reply?.error?.message ?? `${response.status} ${response.statusText}`);
  }
  return response;
}

export async function getJSON(path, signal) {
  const response = await call("GET", path, { signal });
  return JSON.parse(await overNetwork(response.text()));
}

// events yields each server-sent event of a response, parsed.
export async function* events(response) {
  const lost = "The connection to the server was lost before the reply ended.";
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (let read; !(read = await overNetwork(reader.read(), lost)).done; ) {
    const lines = (partial + read.value).split("\n");
    partial = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: [DONE]")) return;
      if (!line.startsWith("data: {")) continue;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Refusal(event.error.code, event.error.message);
      yield event;
    }
  }
  throw new Unreachable(lost);
}
