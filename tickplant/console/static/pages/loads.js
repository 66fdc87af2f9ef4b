import { COLOURS, chart, legend, numbers } from "../charts.js";
import { div, fill, only, panel } from "../dom.js";
import { request } from "../link.js";

const COLUMNS = ["dataset", "start_time", "status", "rows_received", "rows_added", "rows_unmapped", "total_rows", "bytes", "time_elapsed", "filenames", "error"];
const [BLUE, GREEN] = COLOURS;

export function loads() {
  const [plot, list] = [div(""), div("")];
  request("loads", {}, (grid) => {
    fill(list, only(grid, COLUMNS), { height: 380, timeSpan: [0, 19] });
    const [received, added] = only(grid, ["rows_received", "rows_added"]).columns.map((column) => numbers(column).reverse());
    const bars = (figure) => {
      const at = (shift) => received.map((_, n) => n + 1 + shift);
      figure.vbar({ x: at(-0.18), top: received, width: 0.34, color: BLUE });
      figure.vbar({ x: at(0.18), top: added, width: 0.34, color: GREEN });
      figure.xaxes[0].ticker.min_interval = 1;
    };
    chart(plot, bars, { height: 200, time: false, fromZero: true });
  });
  const key = legend([["received", BLUE], ["added", GREEN]]);
  return [panel("Rows in each load, oldest first", [key], plot), panel("Loads", [], list)];
}
