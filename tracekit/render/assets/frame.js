// The header, the list of pages, and the page that the URL names.

import { el, problem, refill } from "tracekit/dom.js";
import { linkTo, place } from "tracekit/place.js";

const TITLES = { gpu: "GPU", tfdata: "tf.data", sql: "SQL", whatif: "What if", op: "Ops" };
const titleOf = (view) => TITLES[view] ?? view[0].toUpperCase() + view.slice(1).replace("-", " ");

/**
 * `show(view, body, signal)` fills the body, and `controls(view)` gives what the header holds.
 * The signal says when the reader has left the page.
 */
export function start({ views, controls, show }) {
  const [header, nav, main] = [el("header"), el("nav"), el("main")];
  const root = document.documentElement;
  const scrolls = new Map();
  let visit = new AbortController();

  function switchTheme() {
    root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
    for (const drawing of main.querySelectorAll(".js-plotly-plot, canvas"))
      drawing.dispatchEvent(new Event("theme"));
  }

  function listPages(view) {
    const { rank } = place();
    const links = Object.entries(views).map(([name, title]) => {
      const link = { href: linkTo({ view: name, rank }), "aria-current": name === view && "page" };
      return el("a", { ...link, title }, titleOf(name));
    });
    refill(nav, ...links);
  }

  async function render(change) {
    if (change) scrolls.set(new URL(change.oldURL).hash, main.scrollTop);
    visit.abort();
    visit = new AbortController();
    const { signal } = visit;
    const { view: wanted } = place();
    const view = Object.hasOwn(views, wanted) ? wanted : Object.keys(views)[0];
    const picked = main.querySelector("select:focus")?.getAttribute("aria-label");
    listPages(view);
    for (const plot of main.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
    const body = el("div", { class: "body", "aria-busy": "true", "data-view": view });
    main.replaceChildren(el("h1", {}, titleOf(view), el("small", {}, views[view])), body);
    try {
      const theme = el("button", { onclick: switchTheme }, "Light / dark");
      const parts = await controls(view);
      if (signal.aborted) return;
      listPages(view); // the controls may have chosen a run
      refill(header, el("b", {}, "tracekit"), ...parts.filter(Boolean), theme);
      await show(view, body, signal);
      if (signal.aborted) return;
      main.scrollTop = scrolls.get(location.hash) ?? 0;
      if (picked && document.activeElement === document.body)
        body.querySelector(`select[aria-label="${picked}"]`)?.focus();
    } catch (error) {
      body.append(problem(error));
    }
    body.setAttribute("aria-busy", "false");
  }

  root.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  document.body.append(header, nav, main);
  addEventListener("hashchange", render);
  render();
}
