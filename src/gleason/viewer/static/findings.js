// The panel's account of a slide: why to look at it, its figures, its cores and foci, and what was drawn.

import { pathTo } from "./api.js";
import { button, element, fill, linkButton, muted, swatch, table, tableRow, warning } from "./dom.js";
import { boundsOf } from "./stage.js";
import { counted, number, percent } from "./words.js";

const FOCI_LISTED = 60;
const OUTLINES_LISTED = 60;
const CLOSE_UPS_SHOWN = 4;

const SUSPICIOUS = "A focus is still suspicious. To settle it, paint over it, choose a score, or tick the box below.";

const letterOf = (index) => String.fromCharCode("A".charCodeAt(0) + (index % 26));

/** Every place that a reason for review points to. */
export function placesOf(slide) {
  return slide.review_reasons.flatMap(({ kind, text, places, centres }, index) =>
    places.map((bounds, place) => ({
      bounds,
      centre: centres[place],
      kind,
      text,
      letter: letterOf(index),
      reason: index,
    })),
  );
}

export function drawReasons(folder, slide, places, onPlace) {
  const closeUp = (place, index) => {
    const point = place.centre.map((value) => Math.max(0, Math.round(value)));
    const src = pathTo(`close-ups/${point.join("/")}`, folder, { basis: slide.basis });
    const properties = { className: "close-up", ariaLabel: `Go to place ${index + 1} of reason ${place.letter}` };
    return button(element("img", { src, alt: "" }), () => onPlace(place), properties);
  };
  const items = slide.review_reasons.map(({ kind, text }, index) => {
    const own = slide.view ? places.filter((place) => place.reason === index) : [];
    const shown = kind === "scan" ? [] : own.slice(0, CLOSE_UPS_SHOWN);
    return element(
      "li",
      {},
      own.length > 0 && element("span", { className: "doubt-label" }, letterOf(index)),
      own.length > 0 ? linkButton(text, () => onPlace(own[0])) : text,
      element("div", { className: "close-ups" }, shown.map(closeUp)),
      own.length > CLOSE_UPS_SHOWN && element("small", {}, `W steps through all ${own.length} places.`),
    );
  });
  const title = element("strong", {}, slide.model ? "The model's doubts" : "Not examined");
  const remedy = [...slide.remedies, "read it yourself and paint it"].join("; or ");
  const advice = slide.remedies.length > 0 && element("p", {}, `For the tissue in grey: ${remedy}.`);
  fill("reasons", items.length > 0 && warning(title, element("ul", {}, items), advice));
}

export function drawSummary(slide, findings) {
  const shares = slide.classes
    .filter(({ name }) => findings.tumour_mm2 && name in findings.percent)
    .map(({ name, title, colour }) =>
      element("li", {}, swatch(colour), `${title}: ${percent(findings.percent[name])}`),
    );
  const fact = (name, value) => [element("dt", {}, name), element("dd", {}, value)];
  const facts = [
    findings.tumour_mm2 > 0 && fact("Tumour", number(findings.tumour_mm2, 2, " mm²")),
    findings.tumour_length_mm > 0 &&
      fact("Tumour length", `${number(findings.tumour_length_mm, 1)} of ${number(findings.length_mm, 1, " mm")}`),
    findings.subtypes.map(([title, extent]) => fact(title, extent)),
    findings.tissue_mm2 > 0 && fact("Examined", number(findings.tissue_mm2, 2, " mm²")),
    findings.unexamined.map((area) => fact("Not examined", area)),
  ];
  const likely = (slide.model?.likely ?? [])
    .filter(([, share]) => Number.parseInt(share, 10) >= 5)
    .map(([name, share]) => `${name} ${share}`.replaceAll(" ", "\u00a0"));
  const hasSuspiciousFocus =
    findings.cores.some((core) => core.suspicious) || (findings.suspicious && !findings.has_signs_of_cancer);
  fill(
    "summary",
    shares.length > 0 && element("ul", { className: "shares" }, shares),
    element("dl", {}, facts),
    findings.grade_note && muted(findings.grade_note),
    hasSuspiciousFocus && element("p", {}, SUSPICIOUS),
    findings.contradictions.map((text) => warning(text)),
    slide.model &&
      muted(
        `The model: ${slide.model.headline[0]}`,
        likely.length > 0 && ` (${likely.join(", ")})`,
        ". ",
        slide.status === "graded" && slide.notes.join(" "),
      ),
  );
}

const scoreOf = (part) => (part.call === "cancer" ? (part.score ?? "cancer") : (part.call ?? "–"));

/** A point halfway along the middle stretch of an axis: its tips may lie on another core too. */
function middleOf(axis) {
  const [from, to] = axis.slice(Math.floor(axis.length / 2) - 1);
  return [(from[0] + to[0]) / 2, (from[1] + to[1]) / 2];
}

/** `actions` has `goTo(bounds)`, `exclude(numbers)`, `join(numbers)` and `part(points)`. */
export function drawCores({ cores, nodules }, actions) {
  if (nodules.length > 0) return drawNodules(nodules, actions);
  const ticked = new Set();
  const join = button("Join", () => actions.join([...ticked]), { disabled: true, ariaLabel: "Join the ticked cores" });
  const exclude = button("Exclude", () => actions.exclude([...ticked]), {
    disabled: true,
    ariaLabel: "Exclude the ticked cores",
  });
  const middles = () =>
    cores.filter((core) => core.number && ticked.has(core.number)).map(({ axis }) => middleOf(axis));
  const part = button("Part", () => actions.part(middles()), {
    disabled: true,
    ariaLabel: "Part the ticked cores from their levels",
    title: "Count each ticked core by itself, and not as a level of another on this slide or any other",
  });
  const length = (mm, share) => (mm ? [number(mm, 1), element("small", {}, percent(share))] : "–");
  const rows = cores.map((core) => {
    const name = core.number ? `Core ${core.number}` : "Loose";
    const onchange = ({ target }) => {
      ticked[target.checked ? "add" : "delete"](core.number);
      join.disabled = ticked.size < 2;
      exclude.disabled = ticked.size < 1;
      part.disabled = middles().length < 1;
    };
    return tableRow([
      [
        element("input", { type: "checkbox", ariaLabel: `Tick ${name}`, onchange }),
        core.number ? linkButton(name, () => actions.goTo(boundsOf(core.axis))) : name,
        core.repeats && element("small", {}, `repeats ${core.repeats}${core.is_level ? "" : "?"}`),
      ],
      scoreOf(core),
      number(core.length_mm, 1),
      length(core.tumour_length_mm, core.involved_percent),
      length(core.tumour_span_mm, core.span_percent),
    ]);
  });
  const heading = element("h2", {}, "Cores", element("span", { className: "group" }, join, part, exclude));
  fill(
    "cores",
    rows.length > 0 && [heading, table(["", "Score", "Length mm", "Tumour summed", "End\u00a0to end"], rows)],
  );
}

function drawNodules(nodules, actions) {
  const rows = nodules.map((nodule, index) => {
    const name = linkButton(`Nodule ${index + 1}`, () => actions.goTo(nodule.bounds));
    return tableRow([name, scoreOf(nodule), number(nodule.tumour_mm2, 2)]);
  });
  fill("cores", element("h2", {}, "Nodules"), table(["", "Score", "Tumour mm²"], rows));
}

/** `actions` has `goTo(focus)`, `toggle(focus)` and `toggleAll()`. */
export function drawFoci(slide, foci, selected, actions) {
  const listed = foci.filter(
    (focus, index) => index < FOCI_LISTED || (selected.has(focus) && selected.size < FOCI_LISTED),
  );
  const rows = listed.map((focus) => {
    const { title, colour } = slide.classes.find(({ name }) => name === focus.name);
    const tick = element("input", {
      type: "checkbox",
      checked: selected.has(focus),
      ariaLabel: `Select focus ${focus.number}`,
      onchange: () => actions.toggle(focus),
    });
    const name = linkButton(`Focus ${focus.number}`, () => actions.goTo(focus));
    const cells = [[tick, name], [swatch(colour), title], focus.core || "–", number(focus.area_mm2, 3)];
    return tableRow(cells, { className: selected.has(focus) ? "selected" : "" });
  });
  const all = button(selected.size === foci.length ? "Select none" : "Select all", actions.toggleAll);
  fill(
    "foci",
    rows.length > 0 && [element("h2", {}, "Foci", all), table(["", "Class", "Core", "Area mm²"], rows)],
    foci.length > listed.length && muted(`${foci.length - listed.length} more are not listed: F steps through all.`),
  );
}

/** `actions` has `goTo(bounds)`, `edit(changes)` and `replace(changes)`. */
export function drawOutlines(slide, entries, actions) {
  const item = (field, index, title, colour) => {
    const entry = entries[field][index];
    const { rings, path } = Array.isArray(entry) ? { path: [entry] } : entry;
    const remove = () => actions.edit({ [field]: entries[field].toSpliced(index, 1) });
    const name = `${title} (${index + 1})`;
    return element(
      "li",
      {},
      linkButton([swatch(colour), name], () => actions.goTo(boundsOf(path ?? rings.flat()))),
      linkButton("Remove", remove, { ariaLabel: `Remove ${name}` }),
    );
  };
  const known = [...slide.classes, ...slide.subtypes];
  const painted = [...entries.outlines.keys()].slice(-OUTLINES_LISTED).map((index) => {
    const { label } = entries.outlines[index];
    const { title = label, colour = "#555" } = known.find(({ name }) => name === label) ?? {};
    return item("outlines", index, title, colour);
  });
  const cores = entries.core_outlines.map((_, index) => item("core_outlines", index, "one core", "none"));
  cores.push(...entries.parted_cores.map((_, index) => item("parted_cores", index, "parted from its levels", "none")));
  const total = entries.outlines.length + cores.length;
  const removeAll = button("Remove all", () => actions.replace({ outlines: [], core_outlines: [], parted_cores: [] }));
  const heading = element("h2", {}, `Your ${counted(total, "outline")}`, removeAll);
  fill("outlines", total > 0 && [heading, element("ul", { className: "rows" }, cores, painted.reverse())]);
}
