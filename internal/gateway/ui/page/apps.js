// A row for each app, with its buttons and the failure of the last one pressed.

import { call } from "./api.js";
import { byId, bytes, count, drawList, enable, fill, isEnabled, paint, sum } from "./draw.js";

const RATE_WINDOW_MS = 3000;

// actions says, for each button, whether it applies to an app.
const actions = new Map([
  ["load", ({ state }) => state === "unloaded" || state === "failed"],
  ["reload", () => true],
  ["unload", ({ state }) => state !== "unloaded"],
]);

let apps = [];
let live = false; // The server answered last time.
let samples = []; // Recent replies of admin/stats, oldest first.
const pending = new Set(); // "action name" of each call under way.
const failures = new Map(); // By app: { action, message, loads }.

// rate is how fast one of an app's counters has been growing. It restarts with each replica.
function rate(name, counter) {
  const totals = samples.map(({ stats }) => sum(stats.get(name) ?? [], counter));
  const grown = totals.slice(1).reduce((total, now, i) => total + Math.max(now - totals[i], 0), 0);
  return grown && Math.round((1000 * grown) / (samples.at(-1).at - samples[0].at));
}

function reason({ name, state, reason, progress, load_seconds }) {
  if (progress?.total) return `${progress.stage} ${bytes(progress.done ?? 0)} of ${bytes(progress.total)}`;
  if (pending.has(`reload ${name}`)) return "reloading its files…";
  if (state === "ready" && !reason) return `loaded in ${load_seconds.toFixed(2)} s`;
  if (state === "parked" && !reason) return "takes its KV cache back on its next request";
  return reason || (state === "unloaded" ? "loads on its next request" : "");
}

function drawApp(row, app) {
  const stats = samples.at(-1)?.stats.get(app.name);
  const ifRunning = (figure) => (stats ? figure().toLocaleString("en") : "–");
  const failure = failures.get(app.name)?.message ?? "";
  const cacheBytes = sum(app.replicas, "kv_cache_bytes");
  fill(row, {
    name: app.name,
    model: app.model === app.name ? "" : app.model,
    adapters: app.adapters ? count(app.adapters.length, "adapter") : "",
    state: app.state,
    reason: failure && failure.includes(reason(app)) ? "" : reason(app),
    message: failure,
    replicas: app.replicas.length ? `${app.replicas.length} × ${count(app.replicas[0].tensor_parallel_size, "rank")}` : "–",
    devices: app.replicas.flatMap((replica) => replica.devices).join(" "),
    ongoing: app.ongoing,
    queued: app.queued,
    cache: app.state === "parked" ? "–" : ifRunning(() => `${Math.round((100 * sum(stats, "used_blocks")) / (sum(stats, "blocks") || 1))}%`),
    "cache-size": cacheBytes ? bytes(cacheBytes) : "",
    "prompt-rate": ifRunning(() => rate(app.name, "prompt_tokens")),
    "output-rate": ifRunning(() => rate(app.name, "generated_tokens")),
  });
  row.dataset.state = app.state;
  row.classList.toggle("idle", app.replicas.length + app.queued === 0);
  paint(row, app.name);
  Object.assign(row.querySelector("progress"), {
    hidden: !app.progress?.total,
    value: app.progress?.total ? (app.progress.done ?? 0) / app.progress.total : 0,
  });
  for (const [action, applies] of actions) {
    const button = row.querySelector(`.${action}`);
    button.setAttribute("aria-label", `${button.textContent} ${app.name}`);
    enable(button, live && applies(app) && !pending.has(`${action} ${app.name}`));
  }
  const refusal = row.querySelector(".refusal");
  if (!failure && refusal.contains(document.activeElement)) row.querySelector(".load").focus();
  refusal.hidden = !failure;
  row.querySelector(".dismiss").setAttribute("aria-label", `Dismiss the error of ${app.name}`);
}

function redraw() {
  byId("no-apps").hidden = apps.length > 0;
  drawList(byId("apps"), "app", apps, (app) => app.name, drawApp);
}

// drawApps takes the replies of admin/status and admin/stats.
export function drawApps(latest, stats) {
  const at = performance.now();
  samples = [...samples.filter((sample) => at - sample.at < RATE_WINDOW_MS), { at, stats: new Map(Object.entries(stats)) }];
  [apps, live] = [latest, true];
  // A failure is out of date once its app has loaded, whoever asked for that.
  for (const [name, failure] of failures) {
    const app = apps.find((app) => app.name === name);
    failure.loads ??= app?.loads;
    if (!app || app.loads > failure.loads || (failure.action === "load" && ["ready", "parked"].includes(app.state))) failures.delete(name);
  }
  redraw();
}

export function disableApps() {
  live = false;
  for (const button of byId("apps").querySelectorAll(".actions button")) enable(button, false);
}

async function act(action, name) {
  pending.add(`${action} ${name}`);
  redraw();
  try {
    await call("POST", `admin/apps/${encodeURIComponent(name)}/${action}`);
  } catch (error) {
    failures.set(name, { action, message: `Couldn't ${action} ${name}: ${error.message}` });
  }
  pending.delete(`${action} ${name}`);
  document.dispatchEvent(new Event("refresh"));
}

byId("apps").addEventListener("click", ({ target }) => {
  if (!target.matches("button") || !isEnabled(target)) return;
  const name = target.closest("[data-key]").dataset.key;
  failures.delete(name);
  if (actions.has(target.className)) act(target.className, name);
  else redraw();
});

document.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  failures.clear();
  redraw();
});
