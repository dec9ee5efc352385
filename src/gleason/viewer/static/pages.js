// Showing the page that the address names: a slide, a case or an array.

import { pathTo, request } from "./api.js";
import { arrayMap, arraySheet } from "./array.js";
import { caseSheet } from "./case.js";
import { ask, button, byId, element, fill, toast, warning } from "./dom.js";
import { drawHeading, drawSlideHeading, drawVerdict } from "./heading.js";
import { currentPlace, goTo, remember } from "./place.js";
import { reader, requireReader } from "./reader.js";
import { Reviews } from "./reviews.js";
import { SlidePage } from "./slide.js";
import { caseName } from "./words.js";
import { Worklist } from "./worklist.js";

const NOT_FOUND = 404;

export class Pages {
  #groups;
  #worklist;
  /** Stands for the latest opening, so that the answer to an earlier one is dropped. */
  #opening;
  #array;
  #isBlind;
  #sheetAddress;
  /** Whether the next slide is to open once this one is confirmed. */
  #goesOn = false;

  constructor({ rows, form, is_blind }) {
    this.#isBlind = is_blind;
    this.#groups = form.groups;
    this.#worklist = new Worklist(rows, form.groups);
    this.slide = new SlidePage(form, () => this.open());
    this.reviews = new Reviews({
      onObjection: (review, objection) => this.#object(review, objection),
      onChange: (review) => this.#follow(review),
      onResolved: (review) => review === this.slide.review && this.open(),
    });
  }

  async open() {
    const opening = Symbol();
    this.#opening = opening;
    this.#goesOn = false;
    this.slide.close();
    byId("confirm").ariaDisabled = "true";
    byId("toggle-worklist").ariaExpanded = "false";
    const { slide, case: inCase, array: inArray } = currentPlace();
    remember({ slide: inCase || inArray ? undefined : (slide ?? this.#worklist.first?.folder) });
    this.#worklist.follow();
    const place = currentPlace();
    const folder = inCase ?? inArray ?? place.slide ?? "";
    const row = this.#worklist.row(folder);
    if (row && place.slide) drawSlideHeading(row);
    else drawHeading(row?.title ?? "");

    try {
      const saved = this.reviews.saveAll();
      await (place.slide ? this.reviews.of(folder).save() : saved);
      const route = place.slide ? "results" : inCase ? "cases" : "arrays";
      const answer = await request(pathTo(`api/${route}`, folder));
      if (opening !== this.#opening) return;
      if (place.slide) this.#showSlide(answer, place.at);
      else if (inCase) this.#showCase(answer);
      else this.#showArray(answer, folder);
    } catch (error) {
      const hadFailed = error.status === NOT_FOUND && (folder.endsWith("/failed") || row?.status === "pending");
      const successor = hadFailed && (await this.#successorOf(folder, row));
      if (opening !== this.#opening) return;
      if (!successor) return this.#showTrouble(error.message);
      remember({ [place.slide ? "slide" : inCase ? "case" : "array"]: successor.folder });
      await this.open();
    }
  }

  async #successorOf(folder, row) {
    await this.#loadWorklist().catch(() => {});
    const successor = this.#worklist.successorOf(folder, row);
    return successor?.folder !== folder && successor;
  }

  async #loadWorklist() {
    this.#worklist.update((await request(pathTo("api/worklist", ""))).rows, { areAll: true });
  }

  /** Another reader has other readings, and may see other things. */
  async changeReader() {
    await this.reviews.saveAll();
    await this.#loadWorklist();
    const { review } = this.slide;
    const isUnread = review && !this.#isBlind && review.stored.readings.length === 0;
    if (!isUnread) await this.open();
  }

  /** Take in what other tabs and other runs have changed. */
  async refresh() {
    const { review } = this.slide;
    const before = review?.row;
    const { rows } = await request(pathTo("api/worklist", ""));
    if (review && review.row !== before) return; // it was saved meanwhile, so these rows are already old
    const hasChanged = this.#worklist.update(rows, { areAll: true });
    const isOutOfDate = review?.isSaved && this.#worklist.row(review.folder)?.version !== review.row.version;
    const isSheetOutOfDate = hasChanged && !currentPlace().slide;
    if (review === this.slide.review && (isOutOfDate || isSheetOutOfDate)) await this.open();
  }

  step(step) {
    const row = this.#worklist.neighbour(step);
    if (row) this.#goTo({ slide: row.folder });
    else toast(`This is the ${step > 0 ? "last" : "first"} slide in the worklist.`);
    return Boolean(row);
  }

  async confirm({ thenNext = false } = {}) {
    const { review, tools } = this.slide;
    if (!review) return;
    tools.finish();
    this.#goesOn = thenNext;
    if (reader() || (await requireReader())) await this.#confirm(review);
  }

  async #confirm(review, accepts = "") {
    await review.confirm(accepts);
    const isDone = review === this.slide.review && review.isConfirmed && review.isSaved;
    if (isDone && this.#goesOn && !this.step(1)) await this.open();
  }

  /** The server kept a confirmation as a draft. With a `verdict`, it needs only the reader's word. */
  async #object(review, { text, verdict }) {
    byId("objection-title").textContent = `${review.row.title} is not confirmed yet`;
    byId("objection-text").textContent = text;
    Object.assign(byId("accept"), { textContent: `Confirm as ${verdict}`, hidden: !verdict });
    if (await ask("objection")) await this.#confirm(review, verdict);
  }

  /** Open the `case` or `array` that the present slide belongs to. */
  openWhole(kind) {
    const row = this.#worklist.row(currentPlace().slide);
    if (!row) return;
    if (kind === "case" ? caseName(row) : row.core) this.#goTo({ [kind]: row.folder });
    else toast(`This slide belongs to no ${kind}.`);
  }

  search() {
    byId("toggle-worklist").ariaExpanded = "true";
    byId("filters").elements.search.select();
  }

  /** The slide is closed at once: the browser reports a new address only after any keys that are waiting. */
  #goTo(page) {
    this.#opening = undefined;
    this.slide.close();
    goTo(page);
    this.#worklist.follow();
  }

  #follow(review) {
    this.#worklist.update([review.row]);
    if (review !== this.slide.review) return;
    const isRevealed = this.slide.isBlind && !review.row.is_hidden;
    const goesOn = this.#goesOn && review.isConfirmed;
    if (review.isSaved && !goesOn && (isRevealed || this.slide.hasOtherBasis)) return this.open();
    this.slide.drawReview();
    if (review.isSaved) this.#drawArrayBeside(review);
  }

  #showSlide(answer, at) {
    this.#worklist.update([answer.row]);
    drawSlideHeading(answer.row);
    if (answer.damage) return this.#showTrouble(answer.damage);
    const review = this.reviews.of(answer.row.folder);
    review.load(answer);
    byId("sheet").hidden = true;
    this.#sheetAddress = undefined;
    byId("confirm").hidden = false;
    this.slide.open(review, answer, at);
    this.#drawArrayBeside(review);
  }

  async #drawArrayBeside(review) {
    const { folder, core } = review.row;
    if (!this.#array?.rows.some((row) => row.folder === folder)) fill("array");
    // Without its map the core can still be reviewed, and the array's own page gives the cause.
    const array = core && (await request(pathTo("api/arrays", folder)).catch(() => undefined));
    if (!array || review !== this.slide.review) return;
    this.#array = array;
    fill("array", arrayMap(array, this.#groups, folder));
  }

  #showCase(answer) {
    this.#worklist.update(answer.rows);
    drawHeading(caseName(answer.rows[0]), answer.progress);
    drawVerdict(answer.headline ?? ["", ""]);
    this.#showSheet(caseSheet(answer, this.#groups));
  }

  #showArray(answer, folder) {
    drawHeading(answer.title, answer.progress);
    this.#showSheet(arraySheet(answer, this.#groups, folder));
  }

  #showTrouble(message) {
    const retry = button("Try again", () => this.open());
    this.#showSheet(warning(element("strong", {}, "This cannot be opened"), element("p", {}, message), retry));
  }

  #showSheet(content) {
    byId("slide-view").hidden = byId("confirm").hidden = true;
    byId("sheet").hidden = false;
    fill("sheet", content);
    if (this.#sheetAddress !== location.hash) byId("sheet").scrollTop = 0;
    this.#sheetAddress = location.hash;
    byId("sheet").focus({ preventScroll: true });
  }
}
