// Which foci are selected. Foci are numbered afresh after every edit, so nothing here goes by their numbers.

export class Selection {
  foci = new Set();
  #all = [];
  #rank;
  #last;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** Start on a slide whose `classes` run from the least aggressive to the most. */
  reset(classes) {
    this.#rank = (focus) => classes.findIndex(({ name }) => name === focus.name);
    this.#last = undefined;
    this.#all = [];
    this.foci = new Set();
  }

  /** Take new foci. Those that are unchanged stay selected. */
  update(all) {
    const identity = ({ name, centre, area_mm2 }) => `${name} ${centre} ${area_mm2}`;
    const before = new Set([...this.foci].map(identity));
    this.#all = all;
    this.#set(all.filter((focus) => before.has(identity(focus))));
  }

  /** Such as `3 of 6`. */
  placeOf(focus) {
    return `${this.#all.indexOf(focus) + 1} of ${this.#all.length}`;
  }

  only(focus) {
    this.#last = focus;
    this.#set([focus]);
  }

  toggle(focus) {
    this.#set(this.#all.filter((each) => this.foci.has(each) !== (each === focus)));
  }

  toggleAll() {
    this.#set(this.foci.size === this.#all.length ? [] : this.#all);
  }

  clear() {
    if (this.foci.size > 0) this.#set([]);
  }

  /** Select and return the next focus, or with `step` -1 the one before, even if the last one is gone. */
  step(step) {
    const ordered = step > 0 ? this.#all : this.#all.toReversed();
    const last = this.#last;
    const isAfter = (focus) => step * (this.#rank(last) - this.#rank(focus) || last.area_mm2 - focus.area_mm2) > 0;
    const next = ordered.includes(last) ? ordered[ordered.indexOf(last) + 1] : last && ordered.find(isAfter);
    const focus = next ?? ordered[0];
    if (focus) this.only(focus);
    return focus;
  }

  #set(foci) {
    this.foci = new Set(foci);
    this.#onChange();
  }
}
