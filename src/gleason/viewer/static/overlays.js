// What is drawn over the slide: foci, other areas, markers, and the heat maps with their scales.

import * as L from "/leaflet/leaflet-src.esm.js";
import { pathTo } from "./api.js";
import { byId, element, fill, swatch } from "./dom.js";

const GLANDS_VISIBLE_ZOOM = 5.5; // from here the fills thin, so that the tissue can be read through them
const SHADINGS = ["heat", "uncertainty"];
const GREY = "#555";
const SETTINGS = "overlays";
const SUBTYPE_PANE = "shadowPane"; // Leaflet's pane above the foci, and below the markers

export class Overlays {
  #stage;
  #actions;
  #controls = byId("layers").elements;
  #hiddenClasses;
  #slide;
  #shadings = new Map();
  #markers = L.layerGroup();
  #shapes = L.layerGroup();
  #sketches = L.layerGroup();
  #foci = new Map();
  #selected = new Set();

  /** `actions` hears `onFocus(focus, isAdded)` and `onPlace(place)`. */
  constructor(stage, actions) {
    this.#stage = stage;
    this.#actions = actions;
    stage.map.on("zoomend", () => this.#restyle());
    byId("layers").addEventListener("input", () => this.#restyle());
    const { ticked, opacity, hidden } = JSON.parse(sessionStorage.getItem(SETTINGS) ?? "{}");
    for (const name of ticked ? ["outlines", ...SHADINGS] : []) this.#controls[name].checked = ticked.includes(name);
    if (opacity) this.#controls.opacity.value = opacity;
    this.#hiddenClasses = new Set(hidden);
  }

  clear() {
    for (const layer of this.#shadings.values()) layer.remove();
    for (const group of [this.#markers, this.#shapes, this.#sketches]) group.clearLayers();
    this.#shadings.clear();
    this.#foci.clear();
    this.#slide = undefined;
    byId("scales").hidden = true;
  }

  /** `places` are those of the reasons for review. */
  show(folder, slide, places) {
    this.clear();
    this.#slide = slide;
    const bounds = this.#stage.toBounds(slide.view.bounds);
    for (const kind of SHADINGS) this.#controls[kind].parentElement.hidden = !slide.model;
    for (const kind of slide.has_map && slide.model ? SHADINGS : []) {
      // Among the tiles, it can tint them as a stain would, and leave the nuclei dark.
      const options = { pane: "tilePane", className: "shading", zIndex: 2 };
      this.#shadings.set(kind, L.imageOverlay(pathTo(kind, folder, { basis: slide.basis }), bounds, options));
    }
    if (slide.core_circle) {
      const [x, y, radius] = slide.core_circle;
      const style = { radius: radius * slide.view.mpp[0], className: "open-core", interactive: false };
      L.circle(this.#stage.toLatLng([x, y]), style).addTo(this.#markers);
    }
    for (const place of places) this.#mark(place);
    this.#drawToggles();
  }

  drawFindings({ foci, areas, cores }) {
    this.#shapes.clearLayers();
    this.#sketches.clearLayers();
    this.#foci.clear();
    byId("grey-legend").hidden = !areas.some(({ kind }) => kind === "unexamined");
    for (const { kind, rings } of areas) {
      const pane = this.#slide.subtypes.some(({ name }) => name === kind) ? SUBTYPE_PANE : "overlayPane";
      const style = { color: this.colourOf(kind), className: `area ${kind}`, interactive: false, pane };
      this.#polygon(rings, style).addTo(this.#shapes);
    }
    // Where two foci meet, the line of the higher pattern lies on top.
    for (const focus of foci.toReversed()) {
      const shape = this.#polygon(focus.rings, { color: this.colourOf(focus.name), className: "focus" });
      shape.on("click", (event) => {
        L.DomEvent.stopPropagation(event);
        const { shiftKey, ctrlKey, metaKey } = event.originalEvent;
        this.#actions.onFocus(focus, shiftKey || ctrlKey || metaKey);
      });
      this.#foci.set(focus, shape);
    }
    for (const { number, axis } of cores.filter((core) => core.number)) {
      L.polyline(axis.map(this.#stage.toLatLng), { className: "axis", interactive: false }).addTo(this.#shapes);
      this.#label(axis[0], number, "core-label", [22, 22], { interactive: false }).addTo(this.#shapes);
    }
    this.#restyle();
  }

  /** Outlines that the findings do not hold yet. */
  sketch(outlines) {
    this.#sketches.clearLayers();
    for (const { label, rings, path, radius } of outlines) {
      const style = { color: this.colourOf(label), className: "sketch", interactive: false };
      if (rings) {
        this.#polygon(rings, style).addTo(this.#sketches);
      } else {
        const weight = (2 * radius) / this.#stage.scale;
        L.polyline([path[0], ...path].map(this.#stage.toLatLng), { ...style, weight }).addTo(this.#sketches);
      }
    }
  }

  select(foci) {
    this.#selected = foci;
    this.#restyle();
  }

  toggle(name) {
    this.#controls[name].click();
  }

  /** Nobody should draw what they cannot see. */
  reveal(label = undefined) {
    this.#controls.outlines.checked = true;
    this.#hiddenClasses.delete(label);
    this.#drawToggles();
    this.#restyle();
  }

  colourOf(label) {
    const { classes = [], subtypes = [] } = this.#slide ?? {};
    return [...classes, ...subtypes].find((each) => each.name === label)?.colour ?? GREY;
  }

  #polygon(rings, style) {
    const outline = rings.map((ring) => ring.map(this.#stage.toLatLng));
    return L.polygon(outline, style);
  }

  #label(point, text, className, iconAnchor, options) {
    const icon = L.divIcon({ className, html: element("span", {}, text), iconSize: [20, 20], iconAnchor });
    return L.marker(this.#stage.toLatLng(point), { icon, keyboard: false, ...options });
  }

  #mark(place) {
    const { bounds, letter, text } = place;
    L.rectangle(this.#stage.toBounds(bounds), { className: "doubt", interactive: false }).addTo(this.#markers);
    const marker = this.#label([bounds[2], bounds[1]], letter, "doubt-label", [0, 20], { title: text });
    marker.on("click", () => this.#actions.onPlace(place)).addTo(this.#markers);
  }

  #drawToggles() {
    const toggles = this.#slide.classes.slice(1, -1).map(({ name, title, colour }) => {
      const oninput = ({ target }) => this.#hiddenClasses[target.checked ? "delete" : "add"](name);
      const checked = !this.#hiddenClasses.has(name);
      const box = element("input", { type: "checkbox", checked, oninput, ariaLabel: `Show ${title}` });
      return element("label", {}, box, swatch(colour), title);
    });
    fill("class-toggles", toggles);
  }

  /** So that they outlast a reload. */
  #keepSettings() {
    const ticked = ["outlines", ...SHADINGS].filter((name) => this.#controls[name].checked);
    const settings = { ticked, opacity: this.#controls.opacity.value, hidden: [...this.#hiddenClasses] };
    sessionStorage.setItem(SETTINGS, JSON.stringify(settings));
  }

  #restyle() {
    if (!this.#slide) return;
    this.#keepSettings();
    const display = (layer, isShown, parent = this.#stage.map) => parent[isShown ? "addLayer" : "removeLayer"](layer);
    const opacity = Number(this.#controls.opacity.value);
    const shaded = [...this.#shadings.keys()].filter((kind) => this.#controls[kind].checked);
    const fade = this.#stage.map.getZoom() > GLANDS_VISIBLE_ZOOM ? 0.15 : 0.55;
    for (const [focus, shape] of this.#foci) {
      const weight = this.#selected.has(focus) ? 5 : 2;
      shape.setStyle({ weight, fillOpacity: shaded.length > 0 ? 0 : fade * opacity });
      display(shape, !this.#hiddenClasses.has(focus.name), this.#shapes);
    }
    for (const group of [this.#shapes, this.#markers, this.#sketches]) display(group, this.#controls.outlines.checked);
    for (const [kind, layer] of this.#shadings) display(layer.setOpacity(opacity), shaded.includes(kind));
    byId("scales").hidden = shaded.length === 0;
    fill(
      "scales",
      shaded.map((kind) => colourScale(this.#slide.scales[kind], opacity)),
    );
  }
}

function colourScale({ title, ticks, gradients }, opacity) {
  const bars = gradients.map(([name, gradient]) => {
    const bar = swatch(gradient);
    bar.style.opacity = opacity;
    return [element("span", {}, name), bar];
  });
  const marks = ticks.map((tick) => element("span", {}, tick));
  const heading = element("strong", {}, title);
  return element("div", { className: "scale" }, heading, bars, element("div", { className: "ticks" }, marks));
}
