// The toolbar, and the pointer on the slide.

import * as L from "/leaflet/leaflet-src.esm.js";
import { button, byId, fill, swatch } from "./dom.js";
import { Brush, Polygon, Ruler } from "./gestures.js";

const SMALLEST_BRUSH_UM = 6; // in radius: any finer, and it could pass between the map's cells
const CLOSING = "Drag round it, or click its corners and press Enter.";
const TOOLS = {
  select: { title: "Select", key: "V" },
  brush: {
    title: "Brush",
    key: "B",
    gesture: Brush,
    hint: "Drag to paint. Space or the right button moves the slide.",
  },
  polygon: { title: "Polygon", key: "P", gesture: Polygon, hint: `Outline an area. ${CLOSING}` },
  core: { title: "Core", key: "K", gesture: Polygon, hint: `Outline what is one core, to join or split. ${CLOSING}` },
  ruler: { title: "Ruler", key: "R", gesture: Ruler, hint: "Drag, or click both ends." },
};

/** What can be drawn on a slide. A cancer's key is the first digit of its name. */
export function labelsOf(slide) {
  const [benign, ...cancers] = slide.classes.slice(0, -1);
  return [
    ...cancers.map((each) => ({ ...each, key: each.name.match(/\d/)[0], short: each.title.replace("Gleason ", "") })),
    ...slide.subtypes.map((each, index) => ({ ...each, key: String(6 + index), short: each.title })),
    { ...benign, key: "E", short: benign.title },
    { name: "excluded", title: "Excluded", colour: "#555", key: "X", short: "Exclude" },
  ];
}

export class Tools {
  tool = "select";
  #label;
  #labels = [];
  #available = [];
  #stage;
  #actions;
  #layer;
  #gesture;
  #pointer;
  #panFrom;
  #isSpaceHeld = false;
  #size = byId("brush-size").querySelector("input");

  /** `actions` hears `onOutline(outline)`, `onCore(region)`, `onLabel(name)` and `onTool(name)`. */
  constructor(stage, actions) {
    this.#stage = stage;
    this.#actions = actions;
    this.#layer = L.layerGroup().addTo(stage.map);
    const surface = byId("stage");
    surface.addEventListener("pointerdown", (event) => this.#press(event));
    surface.addEventListener("pointermove", (event) => this.#move(event));
    surface.addEventListener("pointerup", (event) => this.#release(event));
    surface.addEventListener("pointercancel", () => this.cancel());
    surface.addEventListener("pointerleave", () => this.#showTip());
    surface.addEventListener("contextmenu", (event) => event.preventDefault());
    for (const type of ["keydown", "keyup", "blur"]) {
      addEventListener(type, (event) => {
        if (type === "blur" || event.key === " ") this.#isSpaceHeld = type === "keydown";
      });
    }
    stage.map.on("move", () => byId("crosshair").hidden || this.#gesture?.hover(stage.centre));
  }

  get labels() {
    return this.#labels;
  }

  /** Offer the tools that suit `slide`. */
  show(slide) {
    this.#labels = slide.has_map ? labelsOf(slide) : [];
    this.#label = this.#labels.find(({ name }) => name === this.#label?.name) ?? this.#labels[0];
    const drawing = slide.has_map ? ["brush", "polygon", ...(slide.has_cores ? ["core"] : [])] : [];
    this.#available = slide.view ? ["select", ...drawing, "ruler"] : [];
    this.choose("select");
  }

  choose(tool) {
    if (tool !== "select" && !this.#available.includes(tool)) return;
    this.cancel();
    this.tool = tool;
    const isDrawing = tool !== "select";
    for (const handler of ["dragging", "doubleClickZoom"]) this.#stage.map[handler][isDrawing ? "disable" : "enable"]();
    byId("stage").classList.toggle("drawing", isDrawing);
    byId("brush-size").hidden = tool !== "brush";
    byId("crosshair").hidden = true;
    this.#showTip();
    this.#drawToolbar();
    this.#actions.onTool(tool);
  }

  /** Draw with this label from now on. */
  chooseLabel(name) {
    this.#label = this.#labels.find((label) => label.name === name);
    if (this.#gesture) this.#gesture.colour = this.#label.colour;
    if (this.tool === "brush" || this.tool === "polygon") this.#drawToolbar();
    else this.choose("brush");
  }

  get hint() {
    return TOOLS[this.tool].hint;
  }

  resizeBrush(steps) {
    this.#size.stepUp(3 * steps);
    this.#showTip(byId("brush-tip").hidden ? undefined : []);
  }

  /** For drawing by keyboard: show where `clickCentre` would land. */
  aim() {
    byId("crosshair").hidden = this.tool === "select";
  }

  clickCentre() {
    if (this.tool === "select") return;
    this.aim();
    this.#start().press(this.#stage.centre);
    this.#gesture?.release(this.#stage.centre);
  }

  get isUnfinished() {
    return Boolean(this.#gesture);
  }

  get hasCorners() {
    return this.#gesture instanceof Polygon && this.#gesture.points.length > 0;
  }

  finish() {
    this.#gesture?.finish();
  }

  stepBack() {
    this.#gesture?.stepBack();
  }

  cancel() {
    this.#gesture = this.#pointer = this.#panFrom = undefined;
    this.#layer.clearLayers();
  }

  #start() {
    const [tool, stage] = [this.tool, this.#stage];
    const finest = SMALLEST_BRUSH_UM / stage.toLatLng([1, 0]).lng;
    const onDone = (shape) => {
      this.cancel();
      if (tool === "core") this.#actions.onCore(shape);
      else this.#actions.onOutline({ label: this.#label.name, ...shape });
    };
    this.#gesture ??= new TOOLS[tool].gesture({
      stage,
      onDone,
      layer: this.#layer,
      colour: tool === "brush" || tool === "polygon" ? this.#label.colour : "#1c2330",
      radius: Math.max(finest, (this.#size.value / 2) * stage.scale),
    });
    return this.#gesture;
  }

  #pointAt(event) {
    return this.#stage.toPoint(this.#stage.map.mouseEventToLatLng(event));
  }

  #press(event) {
    if (!this.#stage.isShowing || event.target.closest(".leaflet-control")) return;
    byId("stage").focus({ preventScroll: true });
    byId("crosshair").hidden = true;
    if (!event.isPrimary) return this.cancel(); // a second finger zooms
    const isMoving = event.button !== 0 || this.#isSpaceHeld;
    if (this.tool === "select" && event.button !== 2) return; // Leaflet moves the slide
    byId("stage").setPointerCapture(event.pointerId);
    if (isMoving) {
      this.#panFrom = event;
    } else {
      this.#pointer = event.pointerId;
      this.#start().press(this.#pointAt(event));
    }
  }

  #move(event) {
    if (!this.#stage.isShowing) return;
    if (this.tool === "brush") this.#showTip(this.#stage.map.mouseEventToContainerPoint(event));
    if (this.#panFrom) {
      this.#stage.pan(this.#panFrom.clientX - event.clientX, this.#panFrom.clientY - event.clientY);
      this.#panFrom = event;
    } else if (event.pointerId === this.#pointer) {
      this.#gesture.drag(this.#pointAt(event));
    } else {
      this.#gesture?.hover(this.#pointAt(event));
    }
  }

  #release(event) {
    this.#panFrom = undefined;
    if (event.pointerId !== this.#pointer) return;
    this.#pointer = undefined;
    this.#gesture.release(this.#pointAt(event));
  }

  /** The brush's ring, at a point of the stage. Without one it is hidden. */
  #showTip(point = undefined) {
    const tip = byId("brush-tip");
    tip.hidden = !point;
    tip.style.width = `${this.#size.value}px`;
    if (point instanceof L.Point) Object.assign(tip.style, { left: `${point.x}px`, top: `${point.y}px` });
  }

  #drawToolbar() {
    const choice = (content, { title, key }, isChosen, onclick) =>
      button(content, onclick, { title: `${title} (${key})`, ariaLabel: title, ariaPressed: String(isChosen) });
    const isPainting = this.tool === "brush" || this.tool === "polygon";
    const tools = this.#available.map((name) =>
      choice(TOOLS[name].title, TOOLS[name], name === this.tool, () => this.choose(name)),
    );
    const labels = this.#labels.map((label) => {
      const content = [swatch(label.colour), label.short];
      return choice(content, label, isPainting && label === this.#label, () => this.#actions.onLabel(label.name));
    });
    fill("tools", tools);
    fill("labels", labels);
  }
}
