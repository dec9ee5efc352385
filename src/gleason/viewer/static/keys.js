// The keys, and the list of them that the page shows.

import { byId, element, fill } from "./dom.js";

const PAN_PIXELS = 120;
const FINE_PAN_PIXELS = 15;
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const TEXT_FIELDS = "textarea, input[type=text], input[type=search]";
const USE_ARROWS = "select, input[type=radio], input[type=range]";
const USE_SPACE = `${USE_ARROWS}, button, summary, input`;

const LISTED = [
  ["N, Shift+N", "Next or previous slide"],
  ["C, Shift+C", "Confirm; confirm and go to the next slide"],
  ["G, M", "The whole case; the map of the array"],
  ["/", "Search the worklist"],
  ["+, −, 0", "Zoom in, zoom out, whole slide"],
  ["Arrows", "Move the slide; with Shift, finely"],
  ["W, Shift+W", "Next or previous place that the model doubts"],
  ["F, Shift+F", "Next or previous focus"],
  ["A", "Select all foci; Shift+click adds one"],
  ["3, 4, 5, E, X", "A pattern, benign (erase) or excluded: for the selected foci, or else to draw with"],
  ["6, 7", "Likewise: cribriform glands, intraductal carcinoma"],
  ["V, B, P, K, R", "Select, brush, polygon, core, ruler"],
  ["[, ]", "A smaller or larger brush"],
  ["D", "Draw at the centre of the view"],
  ["Enter, Backspace", "Close an outline; take back its last corner"],
  ["Ctrl+Z, Ctrl+Shift+Z", "Undo, redo; in an open outline, take back a corner"],
  ["S, I, T", "Go to the score, the assessments, the note"],
  ["O, H, U", "Outlines, heat map, uncertainty"],
  ["Esc", "Leave a field, an outline or a tool"],
];

/** Each takes 1, or -1 with Shift. */
function slideKeys(page, pages) {
  const { stage, tools, overlays, form, selection } = page;
  const labels = tools.labels.map(({ key, name }) => [key.toLowerCase(), () => page.useLabel(name)]);
  return {
    c: (step) => pages.confirm({ thenNext: step < 0 }),
    "+": () => stage.zoom(1),
    "=": () => stage.zoom(1),
    "-": () => stage.zoom(-1),
    0: () => stage.fit(),
    w: (step) => page.stepPlace(step),
    f: (step) => page.stepFocus(step),
    a: () => selection.toggleAll(),
    v: () => tools.choose("select"),
    b: () => tools.choose("brush"),
    p: () => tools.choose("polygon"),
    k: () => tools.choose("core"),
    r: () => tools.choose("ruler"),
    "[": () => tools.resizeBrush(-1),
    "]": () => tools.resizeBrush(1),
    d: () => tools.clickCentre(),
    s: () => form.focus("score"),
    i: () => form.focus("assessments"),
    t: () => form.focus("note"),
    o: () => overlays.toggle("outlines"),
    h: () => overlays.toggle("heat"),
    u: () => overlays.toggle("uncertainty"),
    escape: () => (tools.isUnfinished ? tools.cancel() : tools.choose("select")),
    ...Object.fromEntries(labels),
    ...(tools.isUnfinished && { enter: () => tools.finish(), backspace: () => tools.stepBack() }),
  };
}

/** What a key does, if anything. A control that has the cursor keeps the keys that it uses itself. */
function actionOf(event, page, pages) {
  const { target, shiftKey } = event;
  const key = event.key.toLowerCase();
  if (key === "escape" && target.matches(`${TEXT_FIELDS}, ${USE_ARROWS}`)) return () => target.blur();
  if (target.matches(TEXT_FIELDS) || document.querySelector("dialog[open]")) return undefined;
  const isAltGraph = event.getModifierState("AltGraph");
  if ((event.ctrlKey || event.metaKey) && !isAltGraph) {
    if (key === "y" || (key === "z" && shiftKey)) return () => page.review?.redo();
    if (key !== "z") return undefined;
    return page.tools.hasCorners ? () => page.tools.stepBack() : () => page.review?.undo();
  }
  if (target.matches("select")) return undefined; // typing chooses from it
  if ((event.altKey && !isAltGraph) || (event.repeat && key === "c")) return undefined;

  const everywhere = {
    n: (step) => pages.step(step),
    g: () => pages.openWhole("case"),
    m: () => pages.openWhole("array"),
    "/": () => pages.search(),
    "?": () => byId("keys").showModal(),
  };
  if (key in everywhere || !page.review) return everywhere[key];
  if (key === " ") return target.matches(USE_SPACE) ? undefined : () => {}; // it moves the slide, not the page
  if (key in ARROWS && !target.matches(USE_ARROWS)) {
    const [x, y] = ARROWS[key].map((share) => share * (shiftKey ? FINE_PAN_PIXELS : PAN_PIXELS));
    return () => {
      page.tools.aim();
      page.stage.pan(x, y);
    };
  }
  return slideKeys(page, pages)[key];
}

/** A control that was set with the pointer lets go of the keys, or the next arrow or digit would set it again. */
function releaseControlsAfterPointer() {
  let wasPointer = false;
  for (const type of ["pointerdown", "keydown"]) {
    addEventListener(type, () => {
      wasPointer = type === "pointerdown";
    });
  }
  addEventListener("change", ({ target }) => wasPointer && target.matches(USE_ARROWS) && target.blur());
}

export function listenForKeys(page, pages) {
  releaseControlsAfterPointer();
  const items = LISTED.map(([keys, action]) => [element("dt", {}, keys), element("dd", {}, action)]);
  fill("key-list", items);
  byId("show-keys").addEventListener("click", () => byId("keys").showModal());
  addEventListener("keydown", (event) => {
    const action = event.key && actionOf(event, page, pages);
    if (!action) return;
    event.preventDefault();
    action(event.shiftKey ? -1 : 1);
  });
}
