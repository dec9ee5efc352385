// Where a slide's review stands: what counts, what is only a draft, and what came before.

import { pathTo, request } from "./api.js";
import { byId, element, fill, linkButton, muted, warning } from "./dom.js";
import { counted, figuresOf, signature } from "./words.js";

const NEXT_STEPS = {
  failed: "Put that right and run gleason grade again. If you have read the slide elsewhere, enter its score here.",
  pending: "If you have read the slide elsewhere, enter its score here.",
  not_gradable: "If you can read the slide, enter its score here.",
  no_tissue: "If there is tissue that you can read, enter its score here.",
};

const MAP_LOST =
  "The map that this review was made on is lost. Its figures stand, but only its own outlines can be shown.";

/** The cause and the next step, for a slide that has no grade. */
export function explanation(slide) {
  if (slide.status === "graded") return [];
  const drawing = slide.has_map ? " You can also draw on it." : "";
  return [
    element("strong", {}, slide.headline[0]),
    [...slide.notes, NEXT_STEPS[slide.status] + drawing].map(paragraph),
  ];
}

const paragraph = (text) => element("p", {}, text);

function stateOf(review) {
  const { row, stored } = review;
  if (review.failure && !review.isSaved) return ["not saved", "failed"];
  if (!review.isSaved) return ["saving", ""];
  if (stored.draft) return ["draft", "draft"];
  if (row.awaits_review) return [row.is_disputed ? "readers disagree" : "needs review", "review"];
  return row.is_confirmed ? ["confirmed", "done"] : ["not reviewed", ""];
}

/** `actions` has `preview(title, entries)`, and `decide(change)` for a change that the server makes. */
export function drawStanding(review, slide, actions) {
  const [state, kind] = stateOf(review);
  const { readings, draft, without_draft } = review.stored;
  Object.assign(byId("review-state"), { textContent: state, className: `tag ${kind}` });
  byId("confirm").ariaDisabled = String(review.isConfirmed);
  byId("undo").disabled = !review.canUndo;
  byId("redo").disabled = !review.canRedo;
  fill(
    "notices",
    review.row.flags.map((flag) => warning(flag)),
    slide.view && slide.status !== "graded" && warning(explanation(slide)),
    slide.is_map_lost && warning(MAP_LOST),
    slide.model && !slide.model.is_shown && secondOpinion(review, slide, actions),
  );
  drawReadings(review, actions);
  // Below the form, which must not move under the pointer when a save ends.
  fill(
    "standing",
    readings.length > 0 && aboutConfirmed(review, actions),
    draft &&
      muted(
        `Draft ${signature(draft)}. It counts once you confirm it. `,
        linkButton("Discard the draft", () => review.replace(without_draft)),
      ),
  );
}

function secondOpinion(review, { model, view }, actions) {
  const look = () => actions.preview("The model's result", { basis: model.basis, outlines: [] });
  const start = () => review.replace({ basis: model.basis, rest_is_benign: false });
  const text = review.row.second_opinion || "This review was not made on the model's present result.";
  const links = [view && [linkButton("Look at the model's result", look), " · "], linkButton("Work from it", start)];
  return element("p", { className: review.row.second_opinion ? "warning" : "muted" }, text, " ", links);
}

function aboutConfirmed(review, actions) {
  const { readings, draft, settled_by } = review.stored;
  const withdraw = () => actions.decide(() => review.withdraw());
  const standing = readings.at(-1);
  return element(
    "p",
    { className: "confirmed" },
    `Confirmed as ${standing.verdict} ${signature(standing)}. `,
    settled_by && `Settled by ${settled_by}. `,
    draft && "That stands until you confirm. ",
    readings.some((each) => each.is_own || !each.reviewer) && linkButton("Withdraw your reading", withdraw),
  );
}

/** Side by side, if there are several. */
function drawReadings(review, actions) {
  const { readings, settled_by } = review.stored;
  const card = (reading) => {
    const { reviewer, verdict, entries, figures, saved_at } = reading;
    const stands = reading === readings.at(-1);
    const src = pathTo("pictures", review.folder, { of: reviewer, saved_at });
    const settle = () => actions.decide(() => review.settleFor(reading));
    return element(
      "li",
      { className: stands ? "stands" : "" },
      figures.tissue_mm2 > 0 && element("img", { src, alt: "" }),
      element("strong", {}, verdict, stands && " (stands)"),
      [signature(reading), ...figuresOf(figures), ...summaryOf(entries)].map((line) => element("small", {}, line)),
      linkButton("Show on the slide", () => actions.preview(`${reviewer}'s reading`, entries)),
      (review.row.is_disputed || (settled_by && !stands)) &&
        linkButton("Settle for this one", settle, { ariaLabel: `Settle for ${reviewer}` }),
    );
  };
  const cards = () => element("ul", { className: "readings" }, readings.map(card));
  fill("readings", readings.length > 1 && [element("h2", {}, "Readings"), cards()]);
}

/** Lines that say what was entered. */
function summaryOf(entries) {
  const answered = (answer) => Object.keys(entries).filter((name) => name !== "note" && entries[name] === answer);
  const found = answered("present").map((name) => name.replaceAll("_", " "));
  return [
    entries.outlines.length > 0 && counted(entries.outlines.length, "outline"),
    found.length > 0 && `Present: ${found.join(", ")}`,
    answered("absent").length > 0 && `${answered("absent").length} absent`,
    entries.note && `“${entries.note}”`,
  ].filter(Boolean);
}

export async function drawHistory(review, isStillShown, actions) {
  const { history } = await request(pathTo("api/history", review.folder));
  if (!isStillShown()) return;
  const items = history.map((past) => {
    const title = `${past.verdict} ${signature(past)}`;
    return element(
      "li",
      {},
      element("span", {}, `${title}: ${past.fate}`, element("small", {}, summaryOf(past.entries).join("; "))),
      linkButton("Preview", () => actions.preview(title, past.entries), { ariaLabel: `Preview ${title}` }),
      linkButton("Restore", () => review.replace(past.entries), { ariaLabel: `Restore ${title}` }),
    );
  });
  fill("versions", items.length > 0 ? element("ul", { className: "rows" }, items) : muted("No earlier versions."));
}
