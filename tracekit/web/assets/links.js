// From a row of a report to its events on the timeline.

import { linkTo, place } from "tracekit/place.js";
import { columnOf } from "tracekit/table.js";

const NAME_EVENTS = /^(ops|top_ops|runtime|kernels|copies|graphs|replayed|stats|slack|outliers)$/;

export function timelineLink(table, row) {
  const value = (name) => table.rows[row][columnOf(table, name)] ?? null;
  const [rank, start, length] = [value("rank") ?? place().rank, value("start_ns"), value("dur_ns")];
  const id = value("event_id") ?? (value("track_id") === null ? null : value("id"));
  const link = (values) => linkTo({ view: "timeline", ...values });
  if (id !== null) return link({ event: `${rank ?? 0}.${id}` });
  if (start !== null && length) return link({ rank, start, end: start + length, clock: rank });
  const isName = NAME_EVENTS.test(table.name) && !/^[[(]/.test(value("name") ?? "(");
  return isName && link({ rank, find: value("name").replace(/\*$/, "") });
}
