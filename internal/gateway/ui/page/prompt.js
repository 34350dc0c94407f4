// The box to try a prompt. The reply is appended as text nodes, never as markup.

import { call, events, getJSON } from "./api.js";
import { byId, count, drawList, enable, isEnabled, setText } from "./draw.js";

const form = byId("try");
const { prompt, model, raw, send, stop, "max-tokens": maxTokens } = form.elements;
const reply = byId("reply");

let obstacle = ""; // Why nothing can be sent, if so.
let running = null; // The AbortController of the request under way.

function drawButtons() {
  enable(send, !obstacle && !running);
  enable(stop, running);
}

function say(text, tone = "") {
  setText(byId("timing"), text);
  byId("timing").className = tone;
}

function block(reason) {
  if (obstacle && reason !== obstacle && byId("timing").textContent === obstacle) say("");
  obstacle = reason;
  drawButtons();
}

// drawPrompt lists the apps and their adapters. One that is removed while it is chosen stays, so that a prompt never goes to another unasked.
export function drawPrompt(apps) {
  const names = [...new Set(apps.flatMap((app) => [app.name, ...(app.adapters ?? [])]))];
  const chosen = model.value;
  const gone = chosen && !names.includes(chosen) ? [chosen] : [];
  drawList(model, "choice", [...names, ...gone], (name) => name, (option, name) => {
    option.value = name;
    setText(option, gone.includes(name) ? `${name} (removed)` : name);
  });
  if (chosen && model.value !== chosen) model.value = chosen;
  block(names.length ? "" : "There is no app to send it to.");
}

export const disablePrompt = () => block("Nothing can be sent until the server answers.");

// describe gives what a model says of itself. A guest has no such route, and says nothing.
const describe = (name, signal) => getJSON(`tokenizer_info?model=${encodeURIComponent(name)}`, signal).catch(() => ({}));

// begin starts a chat, or a plain completion if that is asked for or the model has no template.
async function begin(request, signal) {
  const text = prompt.value;
  if (!raw.checked) {
    try {
      return await call("POST", "v1/chat/completions", { body: { ...request, messages: [{ role: "user", content: text }] }, signal });
    } catch (error) {
      if (error.status !== 400 || (await describe(request.model, signal)).has_chat_template !== false) throw error;
    }
  }
  return call("POST", "v1/completions", { body: { ...request, prompt: text }, signal });
}

async function generate(signal) {
  const request = { model: model.value, max_tokens: maxTokens.valueAsNumber, stream: true, stream_options: { include_usage: true } };
  const began = performance.now();
  let first, finish, tokens;
  for await (const { choices: [choice] = [], usage } of events(await begin(request, signal))) {
    first ??= `First token in ${Math.round(performance.now() - began)} ms`;
    finish = choice?.finish_reason ?? finish;
    tokens = usage?.completion_tokens ?? tokens;
    reply.append(choice?.text ?? choice?.delta?.content ?? "");
    reply.hidden = false;
    say(first);
  }
  const seconds = ((performance.now() - began) / 1000).toFixed(2);
  const timing = [first, `${tokens === undefined ? "done" : count(tokens, "token")} in ${seconds} s`].filter(Boolean).join(" · ");
  if (finish === "length") say(`Cut off at the limit of ${count(request.max_tokens, "token")}: raise Max tokens for more. ${timing}`, "warning");
  else say(timing);
}

async function embed(name, signal) {
  const response = await call("POST", "v1/embeddings", { body: { model: name, input: prompt.value }, signal });
  const { data: [{ embedding }], usage } = await response.json();
  reply.append(embedding.map((value) => value.toFixed(4)).join(", "));
  reply.hidden = false;
  say(`An embedding of ${count(embedding.length, "value")}, from ${count(usage.prompt_tokens, "token")}`);
}

// answer generates a reply or, with a model that only embeds, shows the prompt's embedding.
async function answer(signal) {
  const name = model.value;
  try {
    await generate(signal);
  } catch (error) {
    if (error.status !== 400 || (await describe(name, signal)).supported_tasks?.[0] !== "embed") throw error;
    await embed(name, signal);
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!isEnabled(send)) {
    if (!running) say(obstacle, "failure");
    return;
  }
  const { signal } = (running = new AbortController());
  drawButtons();
  reply.hidden = true;
  reply.replaceChildren();
  say("Waiting for the model…");
  try {
    await answer(signal);
  } catch (error) {
    if (signal.aborted) say("Stopped before the reply ended.");
    else say(error.message, "failure");
  }
  running = null;
  drawButtons();
});

// A quick reply can end between the two clicks of a double click, and the second mustn't replace it.
send.addEventListener("click", (event) => {
  if (event.detail > 1) event.preventDefault();
});

stop.addEventListener("click", () => running?.abort());

prompt.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
