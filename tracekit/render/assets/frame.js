// The header, the list of pages, and the page that the URL names.

import { el, problem } from "tracekit/dom.js";
import { linkTo, place } from "tracekit/place.js";

const TITLES = { gpu: "GPU", tfdata: "tf.data", sql: "SQL", whatif: "What if", op: "Ops" };
const titleOf = (view) => TITLES[view] ?? view[0].toUpperCase() + view.slice(1).replace("-", " ");

/**
 * `show(view, body, signal)` fills the body, and `controls()` gives what the header holds.
 * The signal says when the reader has left the page.
 */
export function start({ views, controls, show }) {
  const [header, nav, main] = [el("header"), el("nav"), el("main")];
  const root = document.documentElement;
  let visit = new AbortController();

  function switchTheme() {
    root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
    render();
  }

  async function render() {
    visit.abort();
    visit = new AbortController();
    const { signal } = visit;
    const { view: wanted, rank } = place();
    const view = Object.hasOwn(views, wanted) ? wanted : Object.keys(views)[0];
    const links = Object.entries(views).map(([name, title]) => {
      const link = { href: linkTo({ view: name, rank }), "aria-current": name === view && "page" };
      return el("a", { ...link, title }, titleOf(name));
    });
    nav.replaceChildren(...links);
    for (const plot of main.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
    const body = el("div", { class: "body", "aria-busy": "true", "data-view": view });
    main.replaceChildren(el("h1", {}, titleOf(view), el("small", {}, views[view])), body);
    try {
      const theme = el("button", { onclick: switchTheme }, "Light / dark");
      const parts = await controls();
      if (signal.aborted) return;
      header.replaceChildren(el("b", {}, "tracekit"), ...parts.filter(Boolean), theme);
      await show(view, body, signal);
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
