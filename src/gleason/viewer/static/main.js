// Starting the page.

import { pathTo, request } from "./api.js";
import { byId, element, fill, toast, warning } from "./dom.js";
import { listenForKeys } from "./keys.js";
import { Pages } from "./pages.js";
import { forgetLastReader, listenForReader, reader, requireReader } from "./reader.js";
import { counted } from "./words.js";

/** Resolves to sentences that say what was written, and what was not. */
async function exportReviews(pages) {
  if (!(await pages.reviews.saveAll())) throw new Error("Nothing was exported, since a review is not saved.");
  toast("Exporting…");
  const { count, path, left_out } = await request("/api/export", "POST", {});
  return [`Wrote ${counted(count, "confirmed review")} to ${path}`, ...left_out.map((each) => `Left out: ${each}`)];
}

async function showExport(pages) {
  const sentences = await exportReviews(pages).catch((error) => [error.message]);
  const paragraphs = sentences.map((sentence) => element("p", {}, sentence));
  fill("export-outcome", paragraphs);
  byId("toast").hidden = true;
  byId("exported").showModal();
}

async function start() {
  let cohort = await request(pathTo("api/worklist", ""));
  if (cohort.is_blind) forgetLastReader();
  if (cohort.is_blind && !reader()) {
    while (!(await requireReader()));
    cohort = await request(pathTo("api/worklist", ""));
  }
  byId("blind").hidden = !cohort.is_blind;
  byId("export").hidden = cohort.is_blind;
  byId("order").hidden = cohort.is_blind;
  const pages = new Pages(cohort);
  const onClick = (id, action) => byId(id).addEventListener("click", action);
  onClick("previous", () => pages.step(-1));
  onClick("next", () => pages.step(1));
  onClick("confirm", () => pages.confirm());
  onClick("export", () => showExport(pages));
  onClick("toggle-worklist", ({ target }) => {
    target.ariaExpanded = String(target.ariaExpanded !== "true");
  });
  listenForReader(() => pages.changeReader().catch((error) => toast(error.message)));
  listenForKeys(pages.slide, pages);
  addEventListener("hashchange", () => pages.open());
  // A server that has stopped is reported by the next save or slide, not by a glance at the tab.
  addEventListener("focus", () => pages.refresh().catch(() => {}));
  byId("cohort-name").textContent = cohort.name;
  pages.open();
}

start().catch((error) => {
  byId("sheet").hidden = false;
  fill("sheet", warning(error.message));
});
