import { dropCharts, explorer } from "../charts.js";
import { choice, count, div, faint, fill, gridOf, h, panel, table } from "../dom.js";
import { request, showProblem } from "../link.js";

const ALL_DATES = "all";
let lastQuery = "";

// A result, as a grid or a chart. The function that this returns fills the holder.
function viewer(holder) {
  let form = "grid";
  return function show(title, grid, controls = []) {
    dropCharts(holder);
    const size = faint(`${grid.more ? "first " : ""}${count(grid.rows)} row${grid.rows === 1 ? "" : "s"}`);
    const forms = choice("view", ["grid", "chart"], form, (value) => {
      form = value;
      show(title, grid, controls);
    });
    holder.replaceChildren(panel(title, [size, ...controls, forms], form === "grid" ? table(grid) : explorer(grid)));
  };
}

// An error takes the old result away, which would otherwise pass for the answer.
const clearing = (holder) => (text) => {
  dropCharts(holder);
  holder.replaceChildren();
  showProblem(text);
};

export function tables() {
  const [list, holder] = [div(""), div("")];
  const show = viewer(holder);
  request("tables", {}, (found) => {
    const kindOf = (each) => (each.streamed ? "streamed" : each.server === "rdb" ? "saved" : "served");
    const listed = gridOf(found.map((each) => ({ table: each.name, kind: kindOf(each) })), { table: "text", kind: "text" });

    function open(chosen, date = chosen.streamed ? "latest" : null) {
      const is = (row, each) => row.table === each.name && row.kind === kindOf(each);
      fill(list, listed, { onPick: (row) => open(found.find((each) => is(row, each))), isPicked: (row) => is(row, chosen) });
      const onRows = (result) => {
        const options = [ALL_DATES, ...result.dates.toReversed()];
        const dates = choice("date", options, result.date, (value) => open(chosen, value === ALL_DATES ? null : value));
        show(chosen.name, result.grid, result.dates.length ? [dates] : []);
      };
      request("table", { name: chosen.name, server: chosen.server, date }, onRows, clearing(holder));
    }

    if (found.length) open(found.find((each) => !each.streamed && each.name !== "check_results") ?? found[0]);
    else fill(list, listed);
  });
  return [div("split narrow", panel("Tables", [], list), holder)];
}

export function sql() {
  const holder = div("");
  const show = viewer(holder);
  const placeholder = "SELECT sym, count(*) AS trades, sum(size) AS volume FROM trade GROUP BY sym ORDER BY volume DESC";
  const box = h("textarea", { rows: 5, spellcheck: false, placeholder, value: lastQuery });

  function run() {
    lastQuery = box.value ||= placeholder;
    dropCharts(holder);
    holder.replaceChildren(faint("Running…"));
    const began = performance.now();
    const onRows = (grid) => show("Result", grid, [faint(`in ${count(performance.now() - began)} ms`)]);
    request("sql", { text: box.value }, onRows, clearing(holder));
  }

  box.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
  };
  return [panel("SQL over today and history", [faint("Ctrl+Enter"), h("button", { onclick: run }, "Run")], box), holder];
}
