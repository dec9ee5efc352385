// Where a slide's review stands: what counts, what is only a draft, and what came before.

import { pathTo, request } from "./api.js";
import { byId, element, fill, linkButton, muted, toast, warning } from "./dom.js";
import { signature } from "./words.js";

const NEXT_STEPS = {
  failed: "Put that right and run gleason grade again. If you have read the slide elsewhere, enter its score here.",
  pending: "If you have read the slide elsewhere, enter its score here.",
  not_gradable: "If you can read the slide, enter its score here.",
  no_tissue: "If there is tissue that you can read, enter its score here.",
};

const REGRADED =
  "This slide was graded again after its review was confirmed. Shown here is that review on the new map.";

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
  if (review.failure && !review.isSaved) return ["not saved", "failed"];
  if (!review.isSaved) return ["saving", ""];
  if (review.stored.draft) return ["draft", "draft"];
  if (review.row.awaits_review) return ["needs review", "review"];
  if (review.isConfirmed) return ["confirmed", "done"];
  return review.stored.confirmed ? ["regraded", "review"] : ["not reviewed", ""];
}

export function drawStanding(review, slide) {
  const [state, kind] = stateOf(review);
  Object.assign(byId("review-state"), { textContent: state, className: `tag ${kind}` });
  byId("confirm").ariaDisabled = String(review.isConfirmed);
  byId("undo").disabled = !review.canUndo;
  byId("redo").disabled = !review.canRedo;
  fill(
    "notices",
    review.row.flags.map((flag) => warning(flag)),
    slide.view && slide.status !== "graded" && warning(explanation(slide)),
    review.stored.confirmed?.is_current === false && warning(REGRADED),
  );
  // Below the form, which must not move under the pointer when a save ends.
  fill(
    "standing",
    review.stored.confirmed && aboutConfirmed(review),
    review.stored.draft &&
      muted(
        `Draft ${signature(review.stored.draft)}. It counts once you confirm it. `,
        linkButton("Discard the draft", () => review.edit(review.stored.without_draft)),
      ),
  );
}

function aboutConfirmed(review) {
  const { confirmed, draft } = review.stored;
  return element(
    "p",
    { className: "confirmed" },
    `Confirmed as ${confirmed.verdict} ${signature(confirmed)}.`,
    (draft || !confirmed.is_current) && " That stands until you confirm again.",
    " ",
    linkButton("Withdraw", () => review.withdraw().catch((error) => toast(error.message))),
  );
}

export async function drawHistory(review, isStillShown) {
  const { history } = await request(pathTo("api/history", review.folder));
  if (!isStillShown()) return;
  const items = history.map((past) =>
    element(
      "li",
      {},
      element("span", {}, `${past.verdict} ${signature(past)}: ${past.fate}`),
      linkButton("Restore", () => review.edit(past.entries), { ariaLabel: `Restore ${past.verdict} ${past.saved_at}` }),
    ),
  );
  fill("versions", items.length > 0 ? element("ul", { className: "rows" }, items) : muted("No earlier versions."));
}
