// Everything reaches the page through `append`, which makes text nodes: nothing is ever parsed as HTML.

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child != null));
  return element;
}

export const div = (className, ...children) => h("div", { className }, ...children);
export const faint = (text) => h("span", { className: "faint" }, text);

export function panel(title, controls, ...content) {
  return h("section", {}, div("bar", h("h2", {}, title), ...controls), ...content);
}

export function choice(label, options, value, onChange) {
  const items = options.map((option) => h("option", { value: option, selected: option === value }, option));
  return h("label", {}, label, h("select", { name: label, onchange: (e) => onChange(e.target.value) }, ...items));
}

export const count = (number) => (number == null ? "–" : Math.round(number).toLocaleString("en-US"));
export const megabytes = (bytes) => `${count(bytes / 1e6)} MB`;

export function records({ columns, rows }) {
  return Array.from({ length: rows }, (_, row) => Object.fromEntries(columns.map((c) => [c.name, c.values[row]])));
}

// A grid in the server's form, from plain objects and each column's kind.
export function gridOf(objects, kinds) {
  const columns = Object.entries(kinds).map(([name, kind]) => ({ name, kind, values: objects.map((o) => o[name]) }));
  return { columns, rows: objects.length };
}

export function only(grid, names) {
  return { ...grid, columns: names.flatMap((name) => grid.columns.filter((column) => column.name === name)) };
}

const TONES = {
  good: ["passed", "succeeded", "completed"],
  bad: ["failed", "vanished", "error", "timed out", "out of memory", "refused"],
  warn: ["running", "queued", "missed", "skipped", "interrupted"],
};
export const tone = (status) => Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "";

// One number of decimals for a column, so that the points line up. A cell's title has its exact value.
function formatter({ name, kind, values }, timeSpan) {
  if (kind === "time") return (text) => (text.length > 10 ? text.replace("T", " ").slice(...timeSpan).replace("Z", "") : text);
  if (kind === "duration") return (text) => (text.endsWith("ns") ? `${(parseFloat(text) / 1e9).toFixed(3)} s` : text);
  const numbers = values.filter((value) => typeof value === "number");
  const needed = (value) => (String(Number(value.toPrecision(8))).split(".")[1] ?? "").length;
  const digits = Math.min(6, Math.max(0, ...numbers.map(needed)));
  const format = new Intl.NumberFormat("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits, useGrouping: name !== "id" });
  const isTiny = (value) => value !== 0 && Math.abs(value) < 1e-4;
  return (value) => (typeof value !== "number" ? String(value) : isTiny(value) ? value.toExponential(3) : format.format(value));
}

// `onPick` is given a row as an object, and `isPicked` marks one. `timeSpan` is the part of a time to show.
export function table(grid, { onPick, isPicked, height, timeSpan = [0, 23] } = {}) {
  const formats = grid.columns.map((column) => formatter(column, timeSpan));
  const cell = ({ name, kind, values }, row, format) => {
    const className = `${kind} ${name.endsWith("status") ? tone(values[row]) : ""}`;
    return h("td", { className, title: values[row] ?? "" }, values[row] == null ? "" : format(values[row]));
  };
  const line = (record, row) => {
    const className = `${onPick ? "pick" : ""} ${isPicked?.(record) ? "picked" : ""}`;
    // On the press, not the click: a live row may be replaced before the release.
    const properties = { className, onpointerdown: () => onPick?.(record) };
    return h("tr", properties, ...grid.columns.map((column, n) => cell(column, row, formats[n])));
  };
  const head = h("tr", {}, ...grid.columns.map(({ name, kind }) => h("th", { className: kind }, name)));
  const box = div("grid", h("table", {}, h("thead", {}, head), h("tbody", {}, ...records(grid).map(line))));
  if (height) box.style.setProperty("--height", `${height}px`);
  if (!grid.rows) box.append(h("p", { className: "faint" }, "No rows"));
  return box;
}

// Replaces a holder's table, and keeps its place.
export function fill(holder, grid, options) {
  const { scrollTop = 0, scrollLeft = 0 } = holder.firstChild ?? {};
  holder.replaceChildren(table(grid, options));
  Object.assign(holder.firstChild, { scrollTop, scrollLeft });
}
