// The reader's place, kept in the address so that it survives a reload and Back.
// It holds one of `slide`, `case` and `array` (each a result's folder), the filters, and the view `at`.

export const FILTERS = ["search", "group", "state", "order"];

export const currentPlace = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

const addressOf = (place) => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;

/** The address of a page, such as `{ slide: folder }`, under the present filters. */
export function linkTo(page) {
  const place = currentPlace();
  return addressOf({ ...page, ...Object.fromEntries(FILTERS.map((name) => [name, place[name]])) });
}

export function goTo(page) {
  location.hash = linkTo(page);
}

/** Note a change to the present page, without a step in the history. This also drops the token from the address. */
export function remember(changes) {
  history.replaceState(null, "", `/${addressOf({ ...currentPlace(), ...changes })}`);
}

// A link is made when it is drawn, and the filters may have changed since.
addEventListener("click", ({ target }) => {
  const link = target.closest("a[href^='#']");
  const page = link && new URLSearchParams(link.getAttribute("href").slice(1));
  if (link) link.setAttribute("href", linkTo(Object.fromEntries(page)));
});
