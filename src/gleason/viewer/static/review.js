// One slide's review in this tab: its entries, their undo history, and the saves that are still owed.
// Entries are never changed in place, so that an old object is a true record of an old state.

import { asEdit, pathTo, request } from "./api.js";
import { reader } from "./reader.js";

const PAUSE_MS = 800;
const RETRY_MS = 3000;
const CONFLICT = 409;
const BAD_REQUEST = 400;

function unlessConflict(error) {
  if (error.status !== CONFLICT) throw error;
}

export class Review {
  entries;
  /** The slide's row and its stored reviews, as the server last gave them. */
  row;
  stored;
  /** Why the last save failed, if it did. */
  failure;
  #past = [];
  #future = [];
  #lastField;
  #reader;
  #owed = [];
  #sending;
  #timer;
  #hooks;

  /** `hooks` hears `onChange(review)` and `onObjection(review, objection)`. `unsaved` is from `toJSON`. */
  constructor(folder, hooks, unsaved = undefined) {
    this.folder = folder;
    this.#hooks = hooks;
    if (!unsaved) return;
    this.row = unsaved.row;
    this.#owed = unsaved.owed;
    this.entries = this.#owed.at(-1).entries;
  }

  toJSON() {
    return { row: this.row, owed: this.#owed };
  }

  get isSaved() {
    return this.#owed.length === 0;
  }

  get hasConflict() {
    return this.failure?.status === CONFLICT;
  }

  /** Whether there is nothing left to confirm. */
  get isConfirmed() {
    if (!this.isSaved) return this.#owed.at(-1).confirmed;
    return Boolean(this.stored?.readings.some((reading) => reading.is_own)) && !this.stored.draft;
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  /** Take the server's state, unless this tab has something newer. */
  load({ row, reviews, entries }) {
    this.stored = reviews;
    if (!this.isSaved) return;
    const hasChanged = row.version !== this.row?.version || reader() !== this.#reader;
    if (hasChanged || entries.basis !== this.entries.basis || !(this.canUndo || this.canRedo)) this.entries = entries;
    if (hasChanged) {
      this.#past = [];
      this.#future = [];
    }
    this.row = row;
    this.#reader = reader();
  }

  /** A run of edits that name the same `field` is one step to undo. */
  edit(changes, field = undefined) {
    if (!field || field !== this.#lastField) this.#past.push(this.entries);
    this.#future = [];
    this.#change({ ...this.entries, ...changes });
    this.#lastField = field;
  }

  /** An edit that sets the work so far aside. That is saved first, and then kept in the history. */
  replace(changes) {
    for (const save of this.#owed) save.mustBeSent = true;
    this.edit(changes);
    this.#owed.at(-1).keepsDraft = true;
    this.#hooks.onChange(this);
    this.save();
  }

  undo() {
    if (!this.canUndo) return;
    this.#future.push(this.entries);
    this.#change(this.#past.pop());
  }

  redo() {
    if (!this.canRedo) return;
    this.#past.push(this.entries);
    this.#change(this.#future.pop());
  }

  /** `accepts` is the verdict that the reader agrees to put in place of a signed one. */
  confirm(accepts = "") {
    if (!this.isConfirmed) this.#owe(true, { accepts });
    return this.save();
  }

  withdraw() {
    return this.#decide(pathTo("api/reviews", this.folder), "DELETE");
  }

  /** Let this reading stand. */
  settleFor({ reviewer }) {
    return this.#decide(pathTo("api/settlements", this.folder, { of: reviewer }), "POST");
  }

  /** End a conflict. This tab's entries become the draft, or else give way, and are then in the history. */
  async resolve({ keepMine }) {
    if (!keepMine) {
      // Only what was first refused has reached the history. Being refused is how the rest gets there.
      const saves = this.#owed.filter((save) => !save.wasSent);
      for (const save of saves) await this.#send({ ...save, confirmed: false }).catch(unlessConflict);
    }
    const { row, reviews, entries, slide, damage } = await request(pathTo("api/results", this.folder));
    if (damage) throw new Error(damage);
    // The outlines move to the stored version's map. If that is another, the tick spoke of other foci.
    const mine = { ...this.entries, basis: slide.basis };
    if (slide.basis !== this.entries.basis) mine.rest_is_benign = false;
    Object.assign(this, { row, stored: reviews, failure: undefined, entries: keepMine ? mine : entries });
    this.#owed = [];
    if (keepMine) {
      this.#owe(false, { keepsDraft: true });
      await this.save();
    } else {
      this.#past.push(mine);
      this.#hooks.onChange(this);
    }
  }

  /** Send what is owed now. It never rejects: a failure is kept, and tried again. */
  save() {
    clearTimeout(this.#timer);
    this.#sending ??= this.#sendOwed().finally(() => {
      this.#sending = undefined;
    });
    return this.#sending;
  }

  async #decide(path, method) {
    await this.save();
    await request(path, method, { version: this.row.version });
  }

  #change(entries) {
    this.entries = entries;
    this.#lastField = undefined;
    this.#owe(false);
    this.#saveIn(PAUSE_MS);
  }

  #owe(confirmed, more = {}) {
    if (this.failure?.status === BAD_REQUEST && !this.#sending) this.#owed = [];
    // A save that was sent may have been stored, so it is repeated as it was. A draft that was not is overtaken.
    this.#owed = this.#owed.filter((save) => save.confirmed || save.wasSent || save.mustBeSent || save.keepsDraft);
    this.#owed.push({ entries: this.entries, confirmed, reviewer: reader(), ...more });
    this.#hooks.onChange(this);
  }

  #saveIn(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.save(), milliseconds);
  }

  #send({ entries, confirmed, reviewer, accepts, keepsDraft }) {
    const edit = { ...asEdit(entries, { confirmed }), version: this.row.version, accepts, keep_draft: keepsDraft };
    return request(pathTo("api/reviews", this.folder, { reader: reviewer }), "PUT", edit);
  }

  async #sendOwed() {
    while (!this.isSaved && !this.hasConflict) {
      const [save] = this.#owed;
      save.wasSent = true;
      try {
        const answer = await this.#send(save);
        Object.assign(this, { row: answer.row, stored: answer.reviews, failure: undefined });
        this.#owed.shift();
        this.#reader = save.reviewer;
        if (answer.objection) this.#hooks.onObjection(this, answer.objection);
      } catch (error) {
        this.failure = error;
        this.#saveIn(RETRY_MS);
      }
      this.#hooks.onChange(this);
      if (this.failure) return;
    }
  }
}
