// Asks the server for its status every second, and has each part of the page draw it.

import { Refusal, Unreachable, getJSON, useKey } from "./api.js";
import { disableApps, drawApps } from "./apps.js";
import { drawDevices } from "./devices.js";
import { byId, count, setText } from "./draw.js";
import { disablePrompt, drawPrompt } from "./prompt.js";

const PERIOD_MS = 1000;

const main = document.querySelector("main");

function draw({ devices, apps }, stats) {
  drawApps(apps, stats);
  drawDevices(devices);
  drawPrompt(apps);
  const ready = apps.filter((app) => app.state === "ready").length;
  const parked = apps.filter((app) => app.state === "parked").length;
  const held = devices.filter((device) => device.holders.some((holder) => holder.pid || !holder.foreign)).length;
  setText(byId("summary"), `${ready} of ${count(apps.length, "app")} ready${parked ? `, ${parked} parked` : ""} · ${held} of ${count(devices.length, "device")} in use`);
  main.hidden = false;
}

function explain(error) {
  if (error instanceof Unreachable) return `${error.message} Trying again.`;
  if (error instanceof Refusal) return error.message;
  return `This page couldn't show the server's status: ${error}`;
}

function showFailure(error) {
  const locked = error?.status === 401;
  const appears = locked && byId("login").hidden;
  byId("login").hidden = !locked;
  if (appears) byId("key").focus();
  setText(byId("offline"), error && !locked ? explain(error) : "");
  main.classList.toggle("stale", Boolean(error));
  if (!error) return;
  setText(byId("summary"), main.hidden ? "" : "Out of date");
  disableApps();
  disablePrompt();
}

let asked = 0; // Counts the refreshes, so that a slow reply can't replace a newer one.
let shown = 0;

async function refresh() {
  const turn = ++asked;
  const signal = AbortSignal.timeout(10 * PERIOD_MS);
  const replies = Promise.all([getJSON("admin/status", signal), getJSON("admin/stats", signal)]);
  await Promise.allSettled([replies]);
  if (turn < shown) return;
  shown = turn;
  try {
    draw(...(await replies));
    showFailure(null);
  } catch (error) {
    showFailure(error);
  }
}

// whyWrong names a character that a word processor or another keyboard layout may have put in a key.
function whyWrong(key) {
  const [odd] = key.match(/[^\x20-\x7e]/u) ?? [];
  const code = odd?.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return `That is not one of the server's keys.${odd ? ` It has the character ${odd} (U+${code}), which isn't ASCII text: check how it was typed or pasted.` : ""}`;
}

byId("login").addEventListener("submit", async (event) => {
  event.preventDefault();
  const key = byId("key").value.trim();
  let problem = "";
  try {
    if (/[\0-\x1f\x7f]/.test(key)) throw new Refusal(401); // No header can hold it.
    await useKey(key);
  } catch (error) {
    problem = error.status === 401 ? whyWrong(key) : error.message;
  }
  setText(byId("key-problem"), problem);
  byId("key").setAttribute("aria-invalid", Boolean(problem));
  if (problem) {
    byId("key").select();
    return;
  }
  event.target.reset();
  await refresh();
  main.focus({ preventScroll: true });
});

document.addEventListener("refresh", refresh);

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
}
