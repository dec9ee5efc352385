// The page of one slide, and what each action does to its review. With no slide open, no action does anything.

import { asEdit, pathTo, request } from "./api.js";
import { byId, fill, linkButton, toast } from "./dom.js";
import { drawCores, drawFoci, drawOutlines, drawReasons, drawSummary, placesOf } from "./findings.js";
import { Form } from "./form.js";
import { drawVerdict } from "./heading.js";
import { Overlays } from "./overlays.js";
import { currentPlace, remember } from "./place.js";
import { requireReader } from "./reader.js";
import { Selection } from "./selection.js";
import { Stage } from "./stage.js";
import { drawHistory, drawStanding, explanation } from "./standing.js";
import { Tools } from "./tools.js";
import { counted } from "./words.js";

const giveSameFindings = (one, other) =>
  Object.keys(other).every((name) => name === "note" || one?.[name] === other[name]);

export class SlidePage {
  /** The open slide: its `review`, the `slide`, its `findings`, and the entries that they were `measured` for. */
  #open;
  #actions;

  /** `reopen()` loads the open slide again. */
  constructor(formDescription, reopen) {
    this.#actions = {
      preview: (title, entries) => this.#preview(title, entries).catch((error) => toast(error.message)),
      async decide(change) {
        if (await requireReader()) await change().then(reopen, (error) => toast(error.message));
      },
    };
    this.stage = new Stage((at) => currentPlace().slide === this.review?.folder && remember({ at }));
    this.selection = new Selection(() => this.#drawSelection());
    this.form = new Form(formDescription, (changes, field) => this.review?.edit(changes, field));
    this.overlays = new Overlays(this.stage, {
      onFocus: (focus, isAdded) => (isAdded ? this.selection.toggle(focus) : this.selection.only(focus)),
      onPlace: (place) => this.#goToPlace(place),
    });
    this.tools = new Tools(this.stage, {
      onOutline: (outline) => this.#addOutline(outline),
      onCore: (region) => this.#addCore(region),
      onLabel: (name) => this.useLabel(name),
      onTool: () => {
        this.selection.clear();
        this.#drawHint();
      },
    });
    this.stage.map.on("click", () => this.selection.clear());
    byId("undo").addEventListener("click", () => this.review?.undo());
    byId("redo").addEventListener("click", () => this.review?.redo());
    byId("history").addEventListener("toggle", () => this.#drawHistory());
  }

  get review() {
    return this.#open?.review;
  }

  get isBlind() {
    return !this.#open.slide.model;
  }

  /** Whether the open review now lies on another result than the one that is shown. */
  get hasOtherBasis() {
    return this.review.entries.basis !== this.#open.slide.basis;
  }

  close() {
    this.stage.reportView();
    this.#open = undefined;
    this.tools.cancel();
    this.overlays.clear();
    this.stage.clear();
    byId("slide-view").inert = true;
  }

  open(review, { slide, findings }, at) {
    const places = placesOf(slide);
    // The server measured what it has stored, which this tab may be ahead of.
    this.#open = { review, slide, places, placeIndex: -1, measured: review.isSaved ? review.entries : undefined };
    this.#open.findings = findings;
    Object.assign(byId("slide-view"), { hidden: false, inert: false });
    const problem = slide.problem && `${slide.problem}${slide.view ? " Shown here is the stored overview." : ""}`;
    Object.assign(byId("slide-problem"), { textContent: problem, hidden: !problem });
    byId("no-picture").hidden = Boolean(slide.view);
    byId("layers").hidden = !slide.has_map;
    fill("no-picture", explanation(slide));
    if (slide.view) {
      this.stage.show(review.folder, slide, at);
      this.overlays.show(review.folder, slide, places);
    }
    this.selection.reset(slide.classes);
    this.tools.show(slide);
    drawReasons(review.folder, slide, places, (place) => this.#goToPlace(place));
    this.#drawFindings();
    this.drawReview();
    document.querySelector("aside").scrollTop = 0;
    byId("stage").focus({ preventScroll: true });
  }

  /** Follow a change to the open review. */
  drawReview() {
    const { review, slide, findings, measured } = this.#open;
    this.form.draw(review.entries, slide, findings);
    drawStanding(review, slide, this.#actions);
    drawOutlines(slide, review.entries, {
      goTo: (bounds) => this.stage.goTo(bounds),
      edit: (changes) => review.edit(changes),
      replace: (changes) => review.replace(changes),
    });
    const isStale = !giveSameFindings(measured, review.entries);
    document.body.classList.toggle("stale", isStale);
    if (slide.view) {
      const held = new Set(measured?.outlines);
      this.overlays.sketch(review.entries.outlines.filter((outline) => !held.has(outline)));
    }
    if (isStale) this.#measure();
    if (review.isSaved) this.#drawHistory();
  }

  /** Give the selected foci this label or, if there are none, draw with it. */
  useLabel(label) {
    const foci = [...this.selection.foci];
    if (foci.length === 0) return this.tools.chooseLabel(label);
    this.selection.clear();
    this.#addOutline({ label, rings: foci.flatMap((focus) => focus.rings) });
  }

  stepFocus(step) {
    this.tools.choose("select");
    const focus = this.selection.step(step);
    if (!focus) return toast("This slide has no foci.");
    toast(`Focus ${this.selection.placeOf(focus)}`);
    this.stage.goTo(focus.bounds);
  }

  stepPlace(step) {
    const { places, placeIndex } = this.#open;
    if (places.length === 0) return toast("There are no doubts to show on this slide.");
    this.#goToPlace(places.at((placeIndex < 0 ? Math.min(step, 0) : placeIndex + step) % places.length));
  }

  #goToPlace(place) {
    this.#open.placeIndex = this.#open.places.indexOf(place);
    toast(`Place ${this.#open.placeIndex + 1} of ${this.#open.places.length}: ${place.text}`);
    this.selection.clear();
    this.stage.goTo(place.bounds);
  }

  #addOutline(outline) {
    const { outlines, score } = this.review.entries;
    const changes = { outlines: [...outlines, outline] };
    const pattern = outline.label.match(/\d/)?.[0];
    if (score && pattern && !score.includes(pattern)) {
      changes.score = null;
      toast(`The score you typed (${score}) has no such pattern, so the score follows the map again.`);
    }
    this.overlays.reveal(outline.label);
    this.review.edit(changes);
  }

  #addCore({ rings }) {
    this.review.edit({ core_outlines: [...this.review.entries.core_outlines, { rings }] });
  }

  /** Call `use` with the rings round these cores. */
  async #outlineCores(cores, use) {
    const open = this.#open;
    try {
      const edit = { ...asEdit(open.measured ?? open.review.entries), cores };
      const region = await request(pathTo("api/core-outlines", open.review.folder), "POST", edit);
      if (open === this.#open) use(region);
    } catch (error) {
      toast(error.message);
    }
  }

  /** Show other outlines in place of the reader's own, until these change. */
  async #preview(title, entries) {
    const open = this.#open;
    const findings = await request(pathTo("api/measurements", open.review.folder), "POST", asEdit(entries));
    if (open !== this.#open) return;
    this.selection.clear();
    if (open.slide.view) {
      this.overlays.reveal();
      this.overlays.drawFindings(findings);
    }
    const back = linkButton("Back to yours", () => this.#drawFindings());
    fill("preview", `${title}: ${findings.headline.filter(Boolean).join(", ")}. `, back);
    byId("preview").hidden = false;
  }

  /** One request at a time: edits that come meanwhile are measured together. */
  async #measure() {
    const open = this.#open;
    if (open.isMeasuring) return;
    const { entries, folder } = open.review;
    open.isMeasuring = true;
    try {
      open.findings = await request(pathTo("api/measurements", folder), "POST", asEdit(entries));
      open.measured = entries;
    } catch (error) {
      if (error.status) toast(error.message);
      return; // the figures stay marked as out of date, and the next attempt to save asks again
    } finally {
      open.isMeasuring = false;
    }
    if (open !== this.#open) return;
    this.#drawFindings();
    this.drawReview();
  }

  #drawFindings() {
    const { slide, findings } = this.#open;
    byId("preview").hidden = true;
    // On a clean map, the usual words would pass for the model's answer.
    drawVerdict(this.isBlind && findings.call === "benign" ? ["No cancer marked", ""] : findings.headline);
    drawSummary(slide, findings);
    drawCores(findings, {
      goTo: (bounds) => this.stage.goTo(bounds),
      join: (cores) => this.#outlineCores(cores, (region) => this.#addCore(region)),
      part: (points) => this.review.edit({ parted_cores: [...this.review.entries.parted_cores, ...points] }),
      exclude: (cores) => this.#outlineCores(cores, ({ rings }) => this.#addOutline({ label: "excluded", rings })),
    });
    if (slide.view) this.overlays.drawFindings(findings);
    this.selection.update(findings.foci);
  }

  #drawSelection() {
    if (!this.#open) return;
    const { selection, tools, stage } = this;
    this.overlays.select(selection.foci);
    drawFoci(this.#open.slide, this.#open.findings.foci, selection.foci, {
      toggle: (focus) => selection.toggle(focus),
      toggleAll: () => selection.toggleAll(),
      goTo(focus) {
        tools.choose("select");
        selection.only(focus);
        stage.goTo(focus.bounds);
      },
    });
    this.#drawHint();
  }

  #drawHint() {
    const { size } = this.selection.foci;
    const keys = this.tools.labels.map(({ key }) => key).join(", ");
    const selected = `${counted(size, "focus", "foci")} selected. Choose a class above, or press ${keys}.`;
    const hint = size > 0 ? selected : this.tools.hint;
    Object.assign(byId("hint"), { textContent: hint ?? "", hidden: !hint });
  }

  #drawHistory() {
    const open = this.#open;
    if (!open || !byId("history").open) return fill("versions");
    drawHistory(open.review, () => open === this.#open, this.#actions).catch((error) => toast(error.message));
  }
}
