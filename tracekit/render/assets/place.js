// Where the reader is, kept in the URL's fragment.

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => (value ?? "") !== "");
  const query = new URLSearchParams(given);
  query.sort();
  return query.toString();
}

/** A link to a page of the same run. */
export const linkTo = (values) => `#${queryOf({ run: place().run, ...values })}`;

export function go(changes) {
  location.hash = queryOf({ ...place(), ...changes });
}

let shown = location.hash;
addEventListener("hashchange", () => {
  shown = location.hash;
});

/** Note a change that is already on the screen. */
export function remember(changes) {
  // The URL changes a moment before the page hears of it.
  if (location.hash !== shown) return;
  history.replaceState(null, "", `#${queryOf({ ...place(), ...changes })}`);
  shown = location.hash;
}
