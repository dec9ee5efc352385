// The bar that stays in view: what is open, where it belongs, and its score.

import { pathTo } from "./api.js";
import { byId, element, fill } from "./dom.js";
import { linkTo } from "./place.js";
import { caseName } from "./words.js";

/** Name the page, and clear all that belonged to the one before. */
export function drawHeading(title, ...belongs) {
  document.title = `${title} · gleason`;
  byId("title").textContent = title;
  fill("belongs", belongs);
  drawVerdict(["", ""]);
  Object.assign(byId("review-state"), { textContent: "", className: "" });
  document.body.classList.remove("stale");
}

export function drawSlideHeading(row) {
  drawHeading(
    row.core ? `${row.core} · ${row.file_name}` : row.title,
    caseName(row) && element("a", { href: linkTo({ case: row.folder }), title: "The whole case (G)" }, caseName(row)),
    row.part && element("span", {}, `Part ${row.part}`),
    row.core && element("a", { href: linkTo({ array: row.folder }), title: "The whole array (M)" }, "Array"),
    !row.is_hidden && element("a", { href: pathTo("out", `${row.folder}/report.html`), target: "_blank" }, "Report"),
  );
}

export function drawVerdict([score, group]) {
  fill("verdict", element("strong", {}, score), " ", group);
}
