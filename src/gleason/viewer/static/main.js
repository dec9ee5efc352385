// The open slide's state, and what each action does to it. Every correction is saved as it is made.

import { byId, request, toast } from "./dom.js";
import { drawPanel, resetForm } from "./panel.js";
import { Stage } from "./stage.js";
import { Worklist } from "./worklist.js";

const TYPING_PAUSE_MS = 600;

const fail = (error) => toast(error.message, true);
const stage = new Stage((focus) => select(focus));
const cohort = await request("/api/worklist");
const worklist = new Worklist(cohort.rows);

let state;
let saving = Promise.resolve();
let typingTimer;
const unsaved = new Set();

const actions = {
  goToCore: (core) => stage.goToCore(core),
  goToFocus(focus) {
    select(focus);
    stage.goToFocus(focus);
  },
  reclassify(focus, name) {
    state.corrections.focus_classes[focus.number] = name;
    if (name === focus.name) delete state.corrections.focus_classes[focus.number];
    save(state);
  },
  excludeCore(core, isExcluded) {
    const others = state.corrections.excluded_cores.filter((each) => each !== core);
    state.corrections.excluded_cores = isExcluded ? [...others, core] : others;
    save(state);
  },
};

/** A review of an earlier result keeps its words and score; its foci and cores no longer exist. */
function startingCorrections(review) {
  const { cribriform = false, intraductal = false, note = "", score = null } = review ?? {};
  const { confirmed = false, focus_classes = {}, excluded_cores = [] } = review?.is_current ? review : {};
  return { confirmed, score, cribriform, intraductal, note, focus_classes, excluded_cores };
}

async function open() {
  const named = location.hash.slice(1);
  const folder = worklist.has(named) ? named : worklist.neighbour(0);
  if (!folder) return;
  for (const each of unsaved) save(each);
  worklist.select(folder);
  await saving;
  const result = await request(`/api/results/${folder}`).catch((error) => {
    if (state) worklist.select(state.folder);
    throw error;
  });
  if (worklist.has(location.hash.slice(1)) && location.hash.slice(1) !== folder) return; // the reader has moved on
  state = { folder, result, review: result.review, corrections: startingCorrections(result.review) };
  resetForm(state);
  stage.show(folder, result);
  draw();
}

function draw() {
  const { focus_classes, excluded_cores } = state.corrections;
  stage.recolour((focus) => (excluded_cores.includes(focus.core) ? "excluded" : (focus_classes[focus.number] ?? focus.name)), state.selected);
  drawPanel(state, actions);
}

function select(focus) {
  state.selected = focus;
  draw();
  byId("foci").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

/** Saves run one after another, so that a slow one cannot overwrite a later one. */
function save(edited) {
  clearTimeout(typingTimer);
  unsaved.add(edited);
  saving = saving.then(async () => {
    if (!unsaved.has(edited)) return;
    try {
      const sent = JSON.stringify(edited.corrections);
      edited.review = await request(`/api/reviews/${edited.folder}`, "PUT", edited.corrections, { "If-Match": edited.result.digest });
      if (sent === JSON.stringify(edited.corrections)) unsaved.delete(edited);
      worklist.reviewed(edited.folder, edited.review);
      if (edited === state) draw();
    } catch (error) {
      toast(`Not saved: ${error.message}`, true);
    }
  });
}

function stepFocus(step) {
  const { foci } = state.result;
  const index = state.selected ? foci.indexOf(state.selected) + step : Math.min(step, 0);
  if (foci.length > 0) actions.goToFocus(foci.at(index % foci.length));
}

const keys = {
  f: stepFocus,
  n: (step) => (location.hash = worklist.neighbour(step) ?? location.hash),
  o: () => byId("overlay").click(),
  h: () => byId("heat").click(),
  u: () => byId("uncertainty").click(),
  0: () => stage.fit(),
};

addEventListener("keydown", (event) => {
  const action = keys[event.key.toLowerCase()];
  const isTyping = event.target.matches("textarea, input[type=search]");
  if (!action || !state || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(event.shiftKey ? -1 : 1);
});

byId("review").addEventListener("input", ({ target }) => {
  const edited = state;
  edited.corrections[target.name] = target.type === "checkbox" ? target.checked : target.value;
  edited.corrections.score ||= null;
  if (target.name !== "note") return save(edited);
  unsaved.add(edited);
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => save(edited), TYPING_PAUSE_MS);
});

byId("confirm").addEventListener("click", () => {
  state.corrections.confirmed = !state.review?.is_current || !state.review.confirmed;
  save(state);
});

byId("export").addEventListener("click", async () => {
  await saving;
  request("/api/export", "POST", {}).then(({ count, path }) => toast(`Wrote ${count} reviewed to ${path}`), fail);
});

addEventListener("beforeunload", (event) => unsaved.size > 0 && event.preventDefault());
addEventListener("hashchange", () => open().catch(fail));
byId("cohort-name").textContent = cohort.name;
open().catch(fail);
