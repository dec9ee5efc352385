// A whole case: each of its slides, and its report as text.

import { pathTo } from "./api.js";
import { button, element, muted, swatch, toast, warning } from "./dom.js";
import { linkTo } from "./place.js";
import { figuresOf, nameOf, stateTags } from "./words.js";
import { Worklist } from "./worklist.js";

function card(row, groups) {
  const { colour } = groups.find((group) => group.name === row.group);
  const picture = row.has_picture && element("img", { alt: "", loading: "lazy", src: pathTo("pictures", row.folder) });
  const link = element(
    "a",
    { href: linkTo({ slide: row.folder }) },
    element("span", { className: "thumbnail" }, picture),
    nameOf(row),
    element("div", { className: "tags" }, element("strong", {}, swatch(colour), row.verdict), stateTags(row)),
    figuresOf(row.figures).map((line) => element("small", { className: "muted" }, line)),
  );
  return element("li", {}, link);
}

export function caseSheet({ rows, notes, facts, text, page }, groups) {
  const cards = Worklist.sorted(rows).map((row) => card(row, groups));
  const slides = element("ul", { className: "cards" }, cards);
  if (!facts) return [slides, muted("The summary is hidden until you have confirmed every slide of this case.")];
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => toast("The report is on the clipboard."),
      () => toast("The browser did not allow copying. Select the text, and copy it."),
    );
  const printable = element("a", { href: pathTo("out/cases", page), target: "_blank" }, "Page to print");
  const items = facts.map(([item, answer]) => element("div", {}, element("dt", {}, item), element("dd", {}, answer)));
  return [
    notes.length > 0 && warning(notes.join(" ")),
    slides,
    element("h2", {}, "Summary"),
    element("dl", { className: "items" }, items),
    element("h2", {}, "Report", element("span", { className: "buttons" }, printable, button("Copy as text", copy))),
    element("pre", { id: "case-report" }, text),
  ];
}
