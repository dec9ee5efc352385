// Every review that this tab has opened, and the lasting mark for those that could not be saved.

import { button, byId, element, fill, toast } from "./dom.js";
import { linkTo } from "./place.js";
import { Review } from "./review.js";

const UNSAVED = "unsaved-reviews";

export class Reviews {
  #byFolder = new Map();
  #hooks;
  #onResolved;
  #marked = "";

  constructor({ onChange, onObjection, onResolved }) {
    this.#onResolved = onResolved;
    this.#hooks = {
      onObjection,
      onChange: (review) => {
        this.#keepUnsaved();
        this.#markFailures();
        onChange(review);
      },
    };
    for (const unsaved of JSON.parse(sessionStorage.getItem(UNSAVED) ?? "[]")) {
      this.#byFolder.set(unsaved.row.folder, new Review(unsaved.row.folder, this.#hooks, unsaved));
    }
    addEventListener("beforeunload", (event) => {
      if (this.#unsaved.length === 0) return;
      this.saveAll();
      event.preventDefault();
    });
  }

  of(folder) {
    if (!this.#byFolder.has(folder)) this.#byFolder.set(folder, new Review(folder, this.#hooks));
    return this.#byFolder.get(folder);
  }

  /** Resolves to whether everything is now saved. */
  async saveAll() {
    await Promise.all(this.#unsaved.map((review) => review.save()));
    return this.#unsaved.length === 0;
  }

  get #unsaved() {
    return [...this.#byFolder.values()].filter((review) => !review.isSaved);
  }

  /** So that a reload loses nothing. */
  #keepUnsaved() {
    try {
      sessionStorage.setItem(UNSAVED, JSON.stringify(this.#unsaved));
    } catch {
      sessionStorage.removeItem(UNSAVED); // too large to keep: leaving the page still asks first
    }
  }

  #markFailures() {
    const failed = this.#unsaved.filter((review) => review.failure);
    const summary = JSON.stringify(failed.map((review) => [review.folder, review.failure.message]));
    if (summary === this.#marked) return; // a screen reader would announce every retry
    this.#marked = summary;
    byId("unsaved").hidden = failed.length === 0;
    fill(
      "unsaved",
      failed.map((review) => this.#mark(review)),
    );
  }

  #mark(review) {
    const slide = element("a", { href: linkTo({ slide: review.folder }) }, review.row.title);
    const start = [element("strong", {}, "Not saved: "), slide, ". "];
    if (!review.hasConflict) {
      const retry = button("Try again", () => review.save());
      return element("p", {}, start, `${review.failure.message} Your changes are kept in this tab. `, retry);
    }
    const resolve = (keepMine) =>
      review.resolve({ keepMine }).then(
        () => this.#onResolved(review),
        (error) => toast(error.message),
      );
    return element(
      "p",
      {},
      start,
      "It was reviewed elsewhere, or graded again, since you opened it. Whichever you choose, its history keeps the other. ",
      button("Show the stored version", () => resolve(false)),
      button("Keep mine as the draft", () => resolve(true)),
    );
  }
}
