// A page that was saved as a file, and holds all its reports.

import { data } from "tracekit/data.js";
import { el } from "tracekit/dom.js";
import { start } from "tracekit/frame.js";
import { place, queryOf } from "tracekit/place.js";
import { rankPicker, showReport } from "tracekit/report.js";

start({
  views: data.views,
  controls: () => [el("span", { class: "run" }, data.title), rankPicker(data.ranks)],
  show(view, body) {
    const report = data.reports[`${view}?${queryOf({ ...place(), view: null })}`];
    if (!report) throw new Error("This file does not hold that choice. Use: tracekit serve");
    return showReport(report, body);
  },
});
