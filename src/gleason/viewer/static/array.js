// A tissue microarray as a map: each core in the colour of its group, and a link to it.

import { pathTo } from "./api.js";
import { element, svgElement, swatch, table, tableRow, warning } from "./dom.js";
import { linkTo } from "./place.js";
import { stateTags } from "./words.js";

function coreLink(row, colour, isCurrent) {
  const [x, y, radius] = row.circle;
  const badge = (text, className) => [
    svgElement("circle", { cx: x + 0.75 * radius, cy: y - 0.75 * radius, r: 0.34 * radius, class: className }),
    svgElement("text", { x: x + 0.75 * radius, y: y - 0.75 * radius, "font-size": 0.5 * radius, class: "badge" }, text),
  ];
  const state = row.awaits_review ? "needs review" : row.is_confirmed && "confirmed";
  const description = [row.core, row.patient, row.verdict, state].filter(Boolean).join(", ");
  return svgElement(
    "a",
    { href: linkTo({ slide: row.folder }), class: row.status, "aria-label": description, "aria-current": isCurrent },
    svgElement("title", {}, [description, ...row.reasons].join("\n")),
    svgElement("circle", { cx: x, cy: y, r: 1.05 * radius, class: "ring", fill: colour, stroke: colour }),
    isCurrent && svgElement("circle", { cx: x, cy: y, r: 1.3 * radius, class: "open-core" }),
    svgElement("text", { x, y, "font-size": 0.62 * radius }, row.core),
    row.awaits_review ? badge("!", "doubt-badge") : row.is_confirmed && badge("✓", "done-badge"),
  );
}

/** The map and its legend. `current` is the folder of the core to point out. */
export function arrayMap({ bounds, rows }, groups, current) {
  const [left, top, right, bottom] = bounds;
  const box = { x: left, y: top, width: right - left, height: bottom - top };
  const colours = new Map(groups.map(({ name, colour }) => [name, colour]));
  const map = svgElement(
    "svg",
    { viewBox: Object.values(box).join(" "), class: "array-map" },
    svgElement("image", { href: pathTo("arrays", rows[0].folder), preserveAspectRatio: "none", ...box }),
    rows.map((row) => coreLink(row, colours.get(row.group), row.folder === current)),
  );
  const shown = groups.filter(({ name }) => rows.some((row) => row.group === name));
  const legend = [
    ...shown.map(({ title, colour }) => element("li", {}, swatch(colour), title)),
    element("li", {}, element("span", { className: "doubt-label" }, "!"), "Needs review"),
    element("li", {}, element("span", { className: "done-label" }, "✓"), "Confirmed"),
    element("li", {}, element("span", { className: "open-label" }), "Open"),
  ];
  return [map, element("ul", { className: "shares" }, legend)];
}

export function arraySheet(array, groups, current) {
  const cores = array.rows.filter((row) => row.status !== "no_tissue" || row.awaits_review);
  const rows = cores.map((row) => {
    const name = element("a", { href: linkTo({ slide: row.folder }) }, row.core);
    const state = element("span", { className: "tags" }, stateTags(row));
    return tableRow([name, row.patient, row.verdict, [state, row.reasons.join(" ")]]);
  });
  return [
    array.warning && warning(array.warning),
    arrayMap(array, groups, current),
    table(["Position", "Patient", "Result", "Review"], rows),
  ];
}
