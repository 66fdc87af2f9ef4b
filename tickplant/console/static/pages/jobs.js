import { div, fill, h, only, panel } from "../dom.js";
import { request } from "../link.js";

const RUN_COLUMNS = ["id", "user", "job", "status", "slot", "started", "ended", "attempts", "note"];
const SECONDS = [0, 19];

export function jobs() {
  const [schedule, history, output] = [div(""), div(""), div("")];
  let runs, picked;

  function drawRuns() {
    const isPicked = (run) => run.id === picked?.id;
    fill(history, only(runs, RUN_COLUMNS), { onPick: pick, isPicked, height: 300, timeSpan: SECONDS });
  }

  function pick(run) {
    picked = run;
    drawRuns();
    request("output", { run: run.id }, (text) =>
      output.replaceChildren(panel(`Output of run ${run.id}, ${run.job}`, [], h("pre", {}, text || "None"))),
    );
  }

  request("runs", {}, (update) => {
    runs = update.runs;
    fill(schedule, update.jobs, { height: 220, timeSpan: SECONDS });
    if (picked) pick(picked);
    else drawRuns();
  });
  return [panel("Jobs", [], schedule), panel("History", [], history), output];
}
