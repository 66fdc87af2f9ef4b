import { COLOURS, chart, field, legend, source } from "../charts.js";
import { choice, div, faint, fill, gridOf, h, panel, records } from "../dom.js";
import { request, showProblem } from "../link.js";

const KEPT_POINTS = 1200;
const [BLUE, GREEN, AMBER, RED] = COLOURS;
const wanted = { prefix: "" };

export function live() {
  const [grid, picker, prices, spreads] = [div(""), div(""), div(""), div("")];
  const [priceTitle, spreadTitle] = [h("span", {}, "Price"), h("span", {}, "Spread")];
  const rows = new Map();
  let trades, quotes, gaps, sym;

  function watch(changes) {
    request("live", Object.assign(wanted, changes), onUpdate, onError);
  }

  function onError(text) {
    rows.clear();
    delete wanted.table; // it may be one that the user can no longer read
    showProblem(text);
  }

  function begin(first) {
    rows.clear();
    sym = first.sym;
    picker.replaceChildren(choice("table", first.tables, first.table, (table) => watch({ table })));
    priceTitle.textContent = `${sym ?? ""} price`;
    spreadTitle.textContent = `${sym ?? ""} spread`;
    trades = source({ time: [], price: [] });
    quotes = source({ time: [], bid: [], ask: [] });
    gaps = source({ time: [], spread: [] });
    const step = (figure, points, name, line_color) =>
      figure.step({ x: field("time"), y: field(name), source: points, mode: "after", line_color, line_width: 1.25 });
    const drawPrices = (figure) => {
      step(figure, quotes, "bid", GREEN);
      step(figure, quotes, "ask", RED);
      figure.scatter(field("time"), field("price"), { source: trades, color: BLUE, size: 3.5, line_color: null });
    };
    chart(prices, drawPrices, { height: 360 });
    chart(spreads, (figure) => step(figure, gaps, "spread", AMBER), { height: 190, fromZero: true });
  }

  function onUpdate(update) {
    if (update.tables) begin(update);
    if (update.trades) trades.stream(update.trades, KEPT_POINTS);
    if (update.quotes) {
      const { time, bid, ask } = update.quotes;
      quotes.stream(update.quotes, KEPT_POINTS);
      gaps.stream({ time, spread: ask.map((price, n) => price - bid[n]) }, KEPT_POINTS);
    }
    if (!update.latest) return;
    for (const row of records(update.latest)) rows.set(row.sym, row);
    const kinds = { sym: "text", ...Object.fromEntries(update.latest.columns.map(({ name, kind }) => [name, kind])) };
    const sorted = [...rows.keys()].sort().map((name) => rows.get(name));
    const options = { onPick: (row) => watch({ sym: row.sym }), isPicked: (row) => row.sym === sym, timeSpan: [11, 23] };
    fill(grid, gridOf(sorted, kinds), options);
  }

  const filter = h("input", { placeholder: "Symbol", size: 10, value: wanted.prefix, oninput: () => watch({ prefix: filter.value }) });
  watch({});
  const key = legend([["bid", GREEN], ["ask", RED], ["trade", BLUE]]);
  const charts = div("stack", panel(priceTitle, [key], prices), panel(spreadTitle, [faint("times are UTC")], spreads));
  return [div("split", panel("Latest by symbol", [filter, picker], grid), charts)];
}
