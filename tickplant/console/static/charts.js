// Charts, drawn by BokehJS. Titles and legends are ours, as Bokeh would read some text as mathematics.

import { choice, div, faint, h } from "./dom.js";

export const COLOURS = ["#58a6ff", "#3fcf8e", "#f2b84b", "#ff6b6b", "#b98cff", "#4dd4e0", "#ff9f5a", "#e887c0"];
const shown = new Map();

export const source = (data) => new Bokeh.ColumnDataSource({ data });
export const field = (name) => ({ field: name });

export function dropCharts(within) {
  for (const [holder, view] of shown) {
    if (within.contains(holder)) {
      shown.delete(holder);
      view.then(({ model: { document: owner } }) => {
        owner.clear();
        Bokeh.documents.splice(Bokeh.documents.indexOf(owner), 1);
      });
    }
  }
}

// `draw` is given the figure, to add its lines.
export function chart(holder, draw, { height = 240, time = true, tools = "", fromZero = false } = {}) {
  dropCharts(holder);
  const figure = Bokeh.Plotting.figure({
    height,
    tools,
    sizing_mode: "stretch_width",
    x_axis_type: time ? "datetime" : "linear",
    toolbar_location: tools ? "right" : null,
    background_fill_color: null,
    border_fill_color: null,
    outline_line_color: null,
    min_border_left: 62,
  });
  figure.toolbar.logo = null;
  figure.x_range.range_padding = 0.03;
  if (fromZero) figure.y_range.setv({ start: 0, range_padding: 0.4 });
  for (const axis of [...figure.xaxes, ...figure.yaxes]) {
    axis.setv({ axis_line_color: null, major_tick_line_color: null, minor_tick_line_color: null });
    axis.setv({ major_label_text_color: "#8b99ad", major_label_text_font: "Inter, system-ui, sans-serif" });
  }
  figure.yaxes[0].formatter.use_scientific = false;
  if (time) {
    const clock = "%H:%M:%S";
    figure.xaxes[0].formatter.setv({ milliseconds: `${clock}.%3N`, seconds: clock, minsec: clock, minutes: "%H:%M", days: "%d %b", strip_leading_zeros: false });
  }
  for (const grid of figure.center) grid.grid_line_color = "#273244";
  draw(figure);
  holder.classList.add("chart");
  holder.replaceChildren();
  shown.set(holder, Bokeh.Plotting.show(figure, holder));
}

export function legend(entries) {
  const dot = (colour) => h("i", { style: `background: ${colour}` });
  return div("legend", ...entries.map(([name, colour]) => h("span", {}, dot(colour), name)));
}

// Times with no zone are UTC, as the axis is.
export function numbers({ kind, values }) {
  const instant = (text) => Date.parse(/T[\d:.]+$/.test(text) ? `${text}Z` : text);
  return values.map((value) => (value == null ? NaN : kind === "time" ? instant(value) : Number(value)));
}

// Any grid as lines, with a choice of columns.
export function explorer(grid) {
  const named = (...kinds) => grid.columns.filter(({ kind }) => kinds.includes(kind)).map(({ name }) => name);
  const column = (name) => grid.columns.find((each) => each.name === name);
  const [xs, ys, bys] = [[...named("time"), "(row)", ...named("number")], named("number"), [...named("text"), "(none)"]];
  if (!ys.length) return faint("There is no column of numbers to draw.");
  const chosen = { x: xs[0], y: ys[0], by: xs[0] === "(row)" ? "(none)" : bys[0] };
  const [holder, key] = [div(""), div("")];

  function redraw() {
    const y = numbers(column(chosen.y));
    const x = column(chosen.x) ? numbers(column(chosen.x)) : y.map((_, row) => row + 1);
    const groups = Map.groupBy([...y.keys()].sort((a, b) => x[a] - x[b]), (row) => column(chosen.by)?.values[row] ?? chosen.y);
    const drawn = [...groups].slice(0, COLOURS.length);
    const lines = (figure) =>
      drawn.forEach(([, rows], n) => {
        const points = [rows.map((row) => x[row]), rows.map((row) => y[row])];
        figure.line(...points, { line_color: COLOURS[n], line_width: 1.5 });
        if (rows.length < 100) figure.scatter(...points, { color: COLOURS[n], size: 5 });
      });
    chart(holder, lines, { height: 440, time: column(chosen.x)?.kind === "time", tools: "box_zoom,reset,save" });
    key.replaceChildren(legend(drawn.map(([name], n) => [String(name), COLOURS[n]])));
    if (groups.size > drawn.length) key.firstChild.append(`and ${groups.size - drawn.length} more, not drawn`);
  }

  const picker = (name, options) =>
    choice(name, options, chosen[name], (value) => {
      chosen[name] = value;
      redraw();
    });
  queueMicrotask(redraw); // once it is on the page
  return div("", div("bar", picker("x", xs), picker("y", ys), picker("by", bys), key), holder);
}
