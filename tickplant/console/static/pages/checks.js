import { COLOURS, chart, legend, numbers } from "../charts.js";
import { div, fill, h, only, panel, tone } from "../dom.js";
import { request } from "../link.js";

const [BLUE, GREEN, AMBER, RED] = COLOURS;

function drawHistory(figure, history) {
  const [date, value, low, high] = only(history, ["date", "value", "low", "high"]).columns.map(numbers);
  const [{ values: statuses }] = only(history, ["status"]).columns;
  const bounded = (values) => values.filter((_, n) => !Number.isNaN(low[n] + high[n]));
  figure.varea({ x: bounded(date), y1: bounded(low), y2: bounded(high), fill_color: BLUE, fill_alpha: 0.12 });
  for (const bound of [low, high]) figure.line(date, bound, { line_color: BLUE, line_dash: "dashed" });
  figure.line(date, value, { line_color: "#dde4ee", line_width: 1.5 });
  figure.scatter(date, value, { color: statuses.map((status) => ({ good: GREEN, bad: RED })[tone(status)] ?? AMBER), size: 8 });
}

export function checks() {
  const [rules, keys, plot, title] = [div(""), div(""), div(""), h("span")];

  function open(wanted) {
    request("checks", wanted, ({ rule, key, ...found }) => {
      fill(rules, found.rules, { onPick: (row) => open({ rule: row.rule }), isPicked: (row) => row.rule === rule, height: 250 });
      fill(keys, found.keys, { onPick: (row) => open({ rule, key: row.key }), isPicked: (row) => row.key === key, height: 250 });
      title.textContent = key ? `${rule}: ${key}` : rule;
      chart(plot, (figure) => drawHistory(figure, found.history), { height: 300 });
    });
  }

  open({});
  const key = legend([["passed", GREEN], ["failed", RED], ["undecided", AMBER], ["bounds", BLUE]]);
  return [panel(title, [key], plot), div("split", panel("Rules", [], rules), panel("Latest results", [], keys))];
}
