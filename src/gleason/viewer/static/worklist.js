// The list of results, by patient, case and part.

import { pathTo, request } from "./api.js";
import { button, byId, element, fill, swatch } from "./dom.js";
import { currentPlace, FILTERS, goTo, linkTo, remember } from "./place.js";
import { caseName, counted, nameOf, stateTags } from "./words.js";

const PAGE = 100;
const DOUBLE_CLICK_MS = 1000;
const STATES = {
  "": () => true,
  awaits: (row) => row.awaits_review,
  disputed: (row) => row.is_disputed,
  differs: (row) => Boolean(row.second_opinion),
  open: (row) => !row.is_confirmed || row.has_draft,
  draft: (row) => row.has_draft,
  confirmed: (row) => row.is_confirmed,
};

const naturally = new Intl.Collator("en", { numeric: true }).compare;
const hasCase = (row) => Boolean(row.patient || row.case);
const caseKey = (row) => JSON.stringify([row.patient, row.case]);

function inOrder(one, other) {
  if (hasCase(one) !== hasCase(other)) return hasCase(one) ? -1 : 1;
  for (const name of ["patient", "case", "part", "title", "folder"]) {
    if (one[name] !== other[name]) return naturally(one[name], other[name]) || (one[name] < other[name] ? -1 : 1);
  }
  return 0;
}

export class Worklist {
  #rows = [];
  #groups;
  #page = {};
  /** By folder, each row's place in the order for learning. Empty while the list is by patient. */
  #places = new Map();
  #clickedAt = 0;
  #shown = { from: 0, to: PAGE };
  /** Items are kept between drawings, so that their pictures are not fetched again. */
  #items = new WeakMap();

  constructor(rows, groups) {
    this.#groups = groups;
    this.#rows = rows.toSorted(inOrder);
    const form = byId("filters");
    form.elements.group.append(
      new Option("Any group", ""),
      ...groups.map(({ name, title }) => new Option(title, name)),
    );
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const match = this.#rows.find(this.#filter());
      if (match) goTo({ slide: match.folder });
    });
    form.addEventListener("input", () => {
      remember(Object.fromEntries(new FormData(form)));
      this.#shown = { from: 0, to: PAGE };
      this.#draw();
      this.#reorder();
    });
    byId("worklist").addEventListener("click", () => {
      this.#clickedAt = Date.now();
    });
  }

  row(folder) {
    return this.#rows.find((row) => row.folder === folder);
  }

  /** What has become of a slide that had failed: it has the same folder now or, if its file was mended, name. */
  successorOf(folder, last) {
    const [own] = folder.split("/");
    const stem = (name) => name.split("/")[0].replace(/-[0-9a-f]+$/, "");
    const isAlike = (row) => stem(row.folder) === stem(own) && (!last || caseKey(row) === caseKey(last));
    const alike = this.#rows.filter(isAlike);
    const isOneSlide = new Set(alike.map((row) => row.folder.split("/")[0])).size === 1;
    return alike.find((row) => row.folder.split("/")[0] === own) ?? (isOneSlide ? alike[0] : undefined);
  }

  /** `rows` in the order of the list. */
  static sorted(rows) {
    return rows.toSorted(inOrder);
  }

  /** The row to start on: the first that is not confirmed, or else the first. */
  get first() {
    const matching = this.#rows.filter(this.#filter());
    return matching.find(STATES.open) ?? matching[0] ?? this.#rows[0];
  }

  /** The next row that passes the filters, or with `step` -1 the one before. After a case's page comes its first. */
  neighbour(step) {
    const matches = this.#filter();
    const onPage = this.#indexOfPage(this.#rows);
    const start = this.#page.slide || step < 0 ? onPage + step : onPage;
    for (let index = Math.max(start, Math.min(step, 0)); index in this.#rows; index += step) {
      if (matches(this.#rows[index])) return this.#rows[index];
    }
    return undefined;
  }

  /** Mark the page that the address names, and take its filters. */
  follow() {
    this.#page = currentPlace();
    const isClicked = Date.now() - this.#clickedAt < DOUBLE_CLICK_MS;
    for (const name of FILTERS) byId("filters").elements[name].value = this.#page[name] ?? "";
    const index = this.#indexOfPage(this.#rows.filter(this.#filter()));
    if (index >= 0 && (index < this.#shown.from || index >= this.#shown.to)) {
      this.#shown = { from: Math.max(0, index - PAGE / 2), to: index + PAGE };
    }
    this.#draw();
    // Under the pointer the list must hold still, or a second click would land on another patient.
    if (!isClicked) byId("worklist").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
    this.#reorder();
  }

  /** Take the order that the address names, and the audit's figures with it. A blind reader has only one order. */
  async #reorder() {
    const isWanted = () => currentPlace().order && !byId("order").hidden;
    if (!isWanted() && this.#places.size === 0) return;
    const answer = isWanted() && (await request(pathTo("api/order", "")).catch(() => {}));
    if (isWanted() && !answer) return;
    const { folders = [], audit = "" } = isWanted() ? answer : {};
    this.#places = new Map(folders.map((folder, place) => [folder, place]));
    Object.assign(byId("audit"), { textContent: audit, hidden: !audit });
    this.#rows = this.#ordered(this.#rows);
    this.#draw();
  }

  #ordered(rows) {
    const place = (row) => this.#places.get(row.folder) ?? this.#places.size;
    return rows.toSorted((one, other) => place(one) - place(other) || inOrder(one, other));
  }

  /** Take new rows for some results, or with `areAll` for the whole cohort. Returns whether any changed. */
  update(rows, { areAll = false } = {}) {
    const known = new Map(this.#rows.map((row) => [row.folder, row]));
    const changed = rows.filter((row) => JSON.stringify(row) !== JSON.stringify(known.get(row.folder)));
    if (changed.length === 0 && (!areAll || rows.length === known.size)) return false;
    for (const row of changed) known.set(row.folder, row);
    this.#rows = this.#ordered(areAll ? rows.map((row) => known.get(row.folder)) : [...known.values()]);
    this.#draw();
    return true;
  }

  #indexOfPage(rows) {
    const row = this.row(this.#page.slide ?? this.#page.case ?? this.#page.array);
    return row && this.#page.case ? rows.findIndex((each) => caseKey(each) === caseKey(row)) : rows.indexOf(row);
  }

  #filter() {
    const { search = "", group, state = "" } = currentPlace();
    const words = search.toLowerCase().match(/(grade )?group \d|\S+/g) ?? [];
    const titles = new Map(this.#groups.map(({ name, title }) => [name, title]));
    const hasState = STATES[state] ?? STATES[""];
    return (row) => {
      const text = [row.title, row.patient, row.case, row.part, row.verdict, titles.get(row.group)]
        .join(" ")
        .toLowerCase();
      const isEmptyPosition = row.core && row.status === "no_tissue" && !row.awaits_review && !row.is_confirmed;
      const isInGroup = group ? row.group === group : !isEmptyPosition;
      return isInGroup && hasState(row) && words.every((word) => text.includes(word));
    };
  }

  #draw() {
    const rows = this.#rows.filter(this.#filter());
    const confirmed = rows.filter(STATES.confirmed).length;
    const awaiting = rows.filter(STATES.awaits).length;
    byId("count").textContent = `${counted(rows.length, "result")}: ${confirmed} confirmed, ${awaiting} to review`;

    const { from, to } = this.#shown;
    const more = (text, shown) =>
      element(
        "li",
        { className: "more" },
        button(text, () => {
          this.#shown = shown;
          this.#draw();
        }),
      );
    const items = rows.slice(from, to).map((row, index, shown) => {
      const startsCase = index === 0 ? hasCase(row) : caseKey(row) !== caseKey(shown[index - 1]);
      return [startsCase && this.#heading(row), this.#item(row)];
    });
    const { scrollTop } = byId("worklist");
    fill(
      "worklist",
      from > 0 && more("Show earlier ones", { from: Math.max(0, from - PAGE), to }),
      items,
      to < rows.length && more("Show more", { from, to: to + PAGE }),
    );
    byId("worklist").scrollTop = scrollTop;
  }

  #heading(row) {
    if (!hasCase(row)) return element("li", { className: "case" }, element("span", {}, "No patient or case"));
    const openCase = this.#page.case && this.row(this.#page.case);
    const link = element("a", { href: linkTo({ case: row.folder }) }, caseName(row));
    link.ariaCurrent = openCase && caseKey(openCase) === caseKey(row) ? "page" : null;
    return element("li", { className: "case" }, link);
  }

  #item(row) {
    if (!this.#items.has(row)) this.#items.set(row, this.#newItem(row));
    const item = this.#items.get(row);
    item.firstChild.href = linkTo({ slide: row.folder });
    item.firstChild.ariaCurrent = row.folder === this.#page.slide ? "page" : null;
    return item;
  }

  #newItem(row) {
    const isModels = !row.is_confirmed && !row.is_hidden;
    const picture = isModels ? pathTo("out", `${row.folder}/thumbnail.jpg`) : pathTo("pictures", row.folder);
    const thumbnail = row.has_picture && element("img", { alt: "", loading: "lazy", src: picture });
    const { colour } = this.#groups.find((group) => group.name === row.group);
    const name = nameOf(row);
    const verdict = element(
      "div",
      { className: "tags" },
      element("span", {}, swatch(colour), row.verdict),
      stateTags(row),
    );
    const link = element(
      "a",
      { title: row.title },
      element("span", { className: "thumbnail" }, thumbnail),
      element("div", { className: "about" }, name, verdict),
    );
    return element("li", { className: "slide" }, link);
  }
}
