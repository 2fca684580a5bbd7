// The pages of `tracekit serve`, whose reports are made on request.

import { ask } from "tracekit/api.js";
import { showConsole } from "tracekit/console.js";
import { data } from "tracekit/data.js";
import { el, picker } from "tracekit/dom.js";
import { start } from "tracekit/frame.js";
import { timelineLink } from "tracekit/links.js";
import { go, linkTo, place, remember } from "tracekit/place.js";
import { rankPicker, showReport } from "tracekit/report.js";
import { showTimeline } from "tracekit/timeline.js";

const both = (names) => names.map((name) => [name, name]);
let runs = [];

async function controls() {
  runs = await ask("runs");
  if (!place().run) remember({ run: runs[0] });
  const change = (run) => location.assign(linkTo({ run, view: place().view }));
  return [picker("Run", both(runs), place().run, change), rankPicker(await ask("ranks"))];
}

async function showDiff(body) {
  const others = runs.filter((run) => run !== place().run);
  if (!others.length) return body.append("The store has no other run to compare this one with.");
  const { before = others[0] } = place();
  const choice = picker("Before", both(others), before, (name) => go({ before: name }));
  body.append(el("div", { class: "tools" }, choice));
  await showReport(await ask("diff", { before }), body);
}

const OWN_PAGES = { timeline: showTimeline, diff: showDiff, sql: showConsole };

start({
  views: {
    overview: "",
    timeline: "Every event, on one clock",
    ...data.views,
    diff: "What changed since another run",
    sql: "Query the run's tables",
  },
  controls,
  async show(view, body, signal) {
    if (Object.hasOwn(OWN_PAGES, view)) return OWN_PAGES[view](body, signal);
    const report = await ask("report", { ...place(), view });
    if (!signal.aborted) await showReport(report, body, timelineLink);
  },
});
