"use strict";
// The host's GPUs and memory, a tile for each.

const known = (value, show) => (value === null ? "unknown" : show(value));
const partOf = (bytes, totalBytes) => known(bytes, () => `${size(bytes)} of ${known(totalBytes, size)}`);

function tile(title, subtitle, figures) {
  return h("li", { class: "card" },
    h("p", {}, h("strong", {}, title), " ", h("span", { class: "faint" }, subtitle)),
    h("dl", {}, figures.map(([name, text]) => [h("dt", {}, name), h("dd", {}, text)])));
}

function gpuTile(gpu) {
  if (!gpu.up) return tile(`GPU ${gpu.index}`, gpu.name, [["State", h("span", { class: "critical colored" }, "does not answer")]]);
  return tile(`GPU ${gpu.index}`, gpu.name, [
    ["Busy", known(gpu.utilization_ratio, percent)],
    ["Memory", partOf(gpu.memory_used_bytes, gpu.memory_total_bytes)],
    ["Power", known(gpu.power_watts, watts => `${number(watts)} W`)],
    ["Temp.", known(gpu.temperature_celsius, degrees => `${number(degrees)} °C`)],
  ]);
}

function memoryTile(host) {
  const swap = host.swap_total_bytes === 0 ? "none" : partOf(host.swap_used_bytes, host.swap_total_bytes);
  return tile("Memory", "", [
    ["Available", known(host.memory_available_bytes, size)],
    ["Total", known(host.memory_total_bytes, size)],
    ["Swap", swap],
  ]);
}

function hostSection({ gpus, host }) {
  const tiles = gpus.map(gpuTile);
  if (host) tiles.push(memoryTile(host));
  if (!tiles.length) return [];
  return [h("h2", { "data-key": "host" }, "This host"), h("ul", { class: "tiles", "data-key": "tiles" }, tiles)];
}
