import { COLOURS, chart, field, source } from "../charts.js";
import { count, div, faint, fill, gridOf, h, megabytes, panel } from "../dom.js";
import { request } from "../link.js";

const KEPT_POINTS = 300;
const LEFT_OF_THE_PLANT = ["gateway", "kdb", "metrics"];
const PURPOSES = {
  gateway: "other languages",
  kdb: "kdb+ clients",
  metrics: "Prometheus",
  console: "this page",
  scheduler: "jobs, checks, alerts",
};

function card(process) {
  const state = h("span", { className: process.healthy ? "good" : "bad" }, process.healthy ? "healthy" : "fault");
  const facts = [
    process.rate != null && `${count(process.rate)} rows/s`,
    process.lag != null && `lag ${count(process.lag)}`,
    process.restarts > 0 && `restarts ${process.restarts}`,
  ].filter(Boolean);
  const title = h("span", {}, h("b", {}, process.name), " ", faint(process.address));
  const memory = faint(process.resident_bytes ? megabytes(process.resident_bytes) : "");
  const className = `process ${process.healthy ? "" : "down"}`;
  return div(className, div("", title, state), div("", faint(facts.join(" · ") || (PURPOSES[process.kind] ?? "")), memory));
}

// Rows flow from left to right.
function drawTopology(holder, processes) {
  const byName = new Map(processes.map((process) => [process.name, process]));
  const depth = (p) => (LEFT_OF_THE_PLANT.includes(p.kind) ? -1 : p.source ? depth(byName.get(p.source)) + 1 : 0);
  const order = (p) => (p.source ? order(byName.get(p.source)) * processes.length : 0) + processes.indexOf(p);
  const cards = new Map(processes.map((process) => [process.name, card(process)]));
  const tiers = [...Map.groupBy(processes.toSorted((a, b) => depth(a) - depth(b) || order(a) - order(b)), depth).values()];
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const wires = svg("svg");
  holder.replaceChildren(wires, ...tiers.map((tier) => div("tier", ...tier.map(({ name }) => cards.get(name)))));
  for (const process of processes.filter(({ source }) => source)) {
    const [from, to] = [cards.get(process.name), cards.get(process.source)].sort((a, b) => a.offsetLeft - b.offsetLeft);
    const [x1, x2] = [from.offsetLeft + from.offsetWidth, to.offsetLeft];
    const [y1, y2] = [from, to].map((box) => box.offsetTop + box.offsetHeight / 2);
    const middle = (x1 + x2) / 2;
    wires.appendChild(svg("path")).setAttribute("d", `M${x1},${y1} C${middle},${y1} ${middle},${y2} ${x2},${y2}`);
  }
}

function figures(processes) {
  const [plant] = processes;
  const shown = {
    "Trading date": plant.date ?? "–",
    "Processes healthy": `${processes.filter(({ healthy }) => healthy).length} of ${processes.length}`,
    "Rows a second": count(plant.rate),
    "Log position": count(plant.index),
    "Mean sync": plant.syncs ? `${((1000 * plant.sync_seconds) / plant.syncs).toFixed(1)} ms` : "–",
    Refusals: "refusals" in plant ? count(processes.reduce((sum, { refusals }) => sum + (refusals ?? 0), 0)) : "–",
  };
  return Object.entries(shown).map(([name, value]) => h("section", {}, faint(name), h("b", {}, value)));
}

export function overview() {
  const [top, topology, faults, rates, readers] = [div("figures"), div("topology"), h("pre", { className: "bad" }), div(""), div("")];
  const points = source({ time: [], rate: [] });
  const details = div("split", panel("Rows logged a second", [], rates), panel("Subscribers", [], readers));
  const area = (figure) => {
    figure.varea({ x: field("time"), y1: 0, y2: field("rate"), source: points, fill_color: COLOURS[0], fill_alpha: 0.15 });
    figure.line(field("time"), field("rate"), { source: points, line_color: COLOURS[0], line_width: 2 });
  };
  request("status", {}, (processes) => {
    const [plant] = processes;
    top.replaceChildren(...figures(processes));
    drawTopology(topology, processes);
    faults.textContent = processes.flatMap(({ name, error }) => (error ? [`${name}: ${error}`] : [])).join("\n");
    details.hidden = !plant.subscribers;
    if (!plant.subscribers) return;
    if (!rates.classList.contains("chart")) chart(rates, area, { height: 220, fromZero: true });
    if (plant.rate != null) points.stream({ time: [Date.now()], rate: [plant.rate] }, KEPT_POINTS);
    fill(readers, gridOf(plant.subscribers, { name: "text", user: "text", lag: "number" }), { height: 220 });
  });
  return [top, panel("Topology", [], topology, faults), details];
}
