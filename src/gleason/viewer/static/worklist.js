// The list of results, and a microarray's grid.

import { byId, element, fill } from "./dom.js";

const PAGE = 60;

const isWaiting = (row) => row.review !== "confirmed" && (row.needs_review || row.review !== "");
const rank = (row) => (isWaiting(row) ? 0 : row.review ? 3 : row.status === "graded" ? 1 : 2);
const verdict = (row) => (row.review === "confirmed" && row.reviewed_score) || row.verdict;

export class Worklist {
  #rows;
  #matching = [];
  #current;

  constructor(rows) {
    // Sorted once: a list that reorders itself after each review would lose the reader's place.
    this.#rows = rows.toSorted((a, b) => rank(a) - rank(b));
    byId("search").addEventListener("input", () => this.#filter());
    byId("worklist").addEventListener("scroll", ({ target }) => {
      const left = target.scrollHeight - target.scrollTop - target.clientHeight + target.scrollWidth - target.scrollLeft - target.clientWidth;
      if (left < 600) this.#extend();
    });
    this.#filter();
  }

  has(folder) {
    return this.#rows.some((row) => row.folder === folder);
  }

  /** The folder `step` places from the current one, or the first. */
  neighbour(step) {
    const index = this.#matching.findIndex((row) => row.folder === this.#current);
    return this.#matching[index < 0 ? 0 : index + step]?.folder;
  }

  select(folder) {
    const before = this.#current;
    this.#current = folder;
    const index = this.#matching.findIndex((row) => row.folder === folder);
    while (byId("worklist").children.length <= index) this.#extend();
    this.#redraw(before);
    this.#redraw(folder)?.scrollIntoView({ block: "nearest", inline: "nearest" });
    this.#drawArray();
  }

  reviewed(folder, review) {
    Object.assign(this.#rows.find((row) => row.folder === folder), { review: review.state, reviewed_score: review.final_score });
    this.#redraw(folder);
    this.#count();
    this.#drawArray();
  }

  #filter() {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    this.#matching = this.#rows.filter((row) => {
      const text = `${row.title} ${row.who} ${verdict(row)} ${row.review}`.toLowerCase();
      return words.every((word) => text.includes(word));
    });
    fill("worklist");
    this.#extend();
    this.#count();
  }

  #count() {
    const total = this.#matching.length;
    byId("count").textContent = `${total} ${total === 1 ? "result" : "results"}, ${this.#matching.filter(isWaiting).length} waiting for review`;
  }

  #extend() {
    const shown = byId("worklist").children.length;
    byId("worklist").append(...this.#matching.slice(shown, shown + PAGE).map((row) => element("li", {}, this.#link(row))));
  }

  #redraw(folder) {
    const index = this.#matching.findIndex((row) => row.folder === folder);
    const item = byId("worklist").children[index];
    item?.replaceChildren(this.#link(this.#matching[index]));
    return item;
  }

  #link(row) {
    const thumbnail =
      row.status === "graded"
        ? element("img", { className: "thumbnail", alt: "", loading: "lazy", src: `/thumbnails/${row.folder}` })
        : element("span", { className: "thumbnail" });
    const label = row.review.includes("earlier") ? "regraded" : row.review || (row.needs_review && "needs review");
    const tag = label && element("span", { className: `tag ${isWaiting(row) ? "review" : "done"}` }, label);
    const name = element("div", { className: "name" }, row.core ? `${row.core} · ${row.who || row.title}` : row.title);
    const about = element("div", { className: "about" }, name, element("div", {}, verdict(row), " ", tag));
    return element("a", { ...this.#target(row), title: `${row.title} ${row.who}` }, thumbnail, about);
  }

  #target(row) {
    return { href: `#${row.folder}`, ariaCurrent: row.folder === this.#current ? "true" : null };
  }

  #drawArray() {
    const [slide, core] = this.#current.split("/");
    if (!core) return fill("array");
    const cells = this.#rows.filter((row) => row.folder.startsWith(`${slide}/`)).map((row) => {
      const [, letters, column] = row.core.match(/([A-Z]+)(\d+)/);
      const className = row.status === "no_tissue" ? "empty" : isWaiting(row) ? "review" : "";
      const short = row.status !== "graded" ? "" : verdict(row).replace("benign", "ben.").replace("Grade Group ", "GG");
      const cell = element("a", { ...this.#target(row), className, title: `${row.who} ${verdict(row)}` }, row.core, element("small", {}, short));
      cell.style.gridArea = `${[...letters].reduce((sum, letter) => 26 * sum + letter.charCodeAt(0) - 64, 0)} / ${column}`;
      return cell;
    });
    const grid = element("div", { className: "grid" }, cells);
    grid.style.gridAutoColumns = "minmax(2.1rem, 1fr)";
    fill("array", element("h2", {}, "Array"), grid);
  }
}
