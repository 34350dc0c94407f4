// A bar for each device, with a part for each holder, and the legend under them.

import { byId, bytes, drawList, fill, paint, setText, sum } from "./draw.js";

const label = ({ app, foreign, pid }) => (foreign && pid ? `${app} (pid ${pid})` : app);

function mark(element, holder) {
  element.classList.toggle("foreign", holder.foreign);
  if (!holder.foreign) paint(element, holder.app);
}

function drawDevice(row, device) {
  fill(row, { name: device.name, used: `${bytes(device.used_bytes)} used`, free: `${bytes(device.free_bytes)} free` });
  const holders = device.holders.toSorted((a, b) => a.foreign - b.foreign);
  drawList(row.querySelector(".bar"), "holder", holders, (_, i) => String(i), (part, holder) => {
    mark(part, holder);
    setText(part, holder.foreign && !holder.pid ? "" : label(holder)); // The legend explains the hatching.
    part.title = `${holder.app}: ${bytes(holder.bytes)}${holder.pid ? `, pid ${holder.pid}` : ""}`;
    part.style.width = `${(100 * holder.bytes) / device.usable_bytes}%`;
  });
}

export function drawDevices(devices) {
  byId("device-section").hidden = devices.length === 0;
  drawList(byId("devices"), "device", devices, (device) => `${device.node} ${device.name}`, drawDevice);
  const holders = Map.groupBy(devices.flatMap((device) => device.holders), (holder) => `${holder.foreign} ${label(holder)}`);
  drawList(byId("legend"), "swatch", [...holders].sort(([a], [b]) => a.localeCompare(b)), ([key]) => key, (entry, [, parts]) => {
    mark(entry, parts[0]);
    setText(entry, `${label(parts[0])}: ${bytes(sum(parts, "bytes"))}`);
  });
}
