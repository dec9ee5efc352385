// The slide and what is drawn over it. Coordinates are µm from its top left corner.

import { byId, element, fill, swatch } from "./dom.js";

const GLANDS_VISIBLE_ZOOM = 5.5; // from here the overlay thins, so that the tissue can be read through it

const point = ([x, y]) => L.latLng(y, x);
const outline = (rings) => rings.map((ring) => ring.map(point));

const ScaleBar = L.Control.Scale.extend({
  _updateMetric(longest) {
    const length = this._getRoundNum(longest);
    this._updateScale(this._mScale, length < 1000 ? `${length} µm` : `${length / 1000} mm`, length / longest);
  },
});

export class Stage {
  #map;
  #result;
  #onFocus;
  #shapes = new Map();
  #others = [];
  #shadings = [];
  #hidden = new Set();
  #classOf = () => undefined;
  #selected;

  constructor(onFocus) {
    this.#onFocus = onFocus;
    byId("layers").addEventListener("input", () => this.#restyle());
  }

  show(folder, result) {
    this.#map?.remove();
    this.#map = this.#selected = undefined;
    this.#result = result;
    this.#shapes.clear();
    this.#others = [];
    this.#drawToggles();
    const problem = result.slide_problem && `${result.slide_problem}${result.status === "graded" ? " Showing the stored overview." : ""}`;
    Object.assign(byId("slide-problem"), { textContent: problem, hidden: !problem });
    if (!result.view) return;

    const { corners, finest_zoom, tile, zoom_0_mpp } = result.view;
    const bounds = L.latLngBounds(corners.map(point));
    const crs = { ...L.CRS.Simple, transformation: new L.Transformation(1 / zoom_0_mpp, 0, 1 / zoom_0_mpp, 0) };
    const maxZoom = finest_zoom + 1;
    const zooming = { minZoom: 0, maxZoom, zoomSnap: 0, wheelPxPerZoomLevel: 45 };
    this.#map = L.map("stage", { crs, ...zooming, maxBounds: bounds.pad(1), attributionControl: false });
    this.fit(false);
    this.#map.on("zoomend", () => this.#restyle());
    new ScaleBar({ imperial: false, maxWidth: 140 }).addTo(this.#map);
    L.tileLayer(`/tiles/{z}/{x}/{y}/${folder}`, { tileSize: tile, bounds, maxZoom, maxNativeZoom: finest_zoom }).addTo(this.#map);
    const kinds = result.status === "graded" ? ["heat", "uncertainty"] : [];
    this.#shadings = kinds.map((kind) => [kind, L.imageOverlay(`/${kind}/${folder}`, bounds)]);
    for (const focus of result.foci) {
      this.#shapes.set(focus, L.polygon(outline(focus.rings)).on("click", () => this.#onFocus(focus)));
    }
    const grey = { color: "#555", weight: 1, fillOpacity: 0.5, interactive: false };
    this.#others = result.left_out.map((rings) => L.polygon(outline(rings), grey));
    for (const [core, axis] of Object.entries(result.axes)) {
      const icon = L.divIcon({ className: "core-label", html: element("span", {}, core), iconSize: [22, 22] });
      this.#others.push(L.marker(point(axis[0]), { icon, interactive: false, keyboard: false }));
    }
  }

  /** `classOf` gives a focus's class as corrected. */
  recolour(classOf, selected) {
    this.#classOf = classOf;
    this.#selected = selected;
    this.#restyle();
  }

  fit(animate = true) {
    this.#map?.fitBounds(this.#result.view.corners.map(point), { animate, padding: [12, 12] });
  }

  goToFocus(focus) {
    this.#map.flyToBounds(this.#shapes.get(focus).getBounds().pad(0.15), { maxZoom: 7, duration: 0.4 });
  }

  goToCore(core) {
    this.#map.flyToBounds(L.latLngBounds(this.#result.axes[core].map(point)), { padding: [60, 60], duration: 0.4 });
  }

  #drawToggles() {
    const toggles = this.#result.classes.slice(1).map(({ name, title, colour }) => {
      const oninput = ({ target }) => this.#hidden[target.checked ? "delete" : "add"](name);
      const box = element("input", { type: "checkbox", checked: !this.#hidden.has(name), oninput });
      return element("label", {}, box, swatch(colour), title);
    });
    fill("class-toggles", toggles);
  }

  #restyle() {
    if (!this.#map) return;
    const isOn = byId("overlay").checked;
    const fade = this.#map.getZoom() > GLANDS_VISIBLE_ZOOM ? 0.4 : 1;
    const display = (layer, isShown) => (isShown ? layer.addTo(this.#map) : layer.remove());
    for (const [focus, shape] of this.#shapes) {
      const name = this.#classOf(focus);
      const isCancer = name !== "benign" && name !== "excluded";
      shape.setStyle({
        color: this.#result.classes.find((each) => each.name === name)?.colour ?? "#555",
        weight: focus === this.#selected ? 4 : 1.5,
        dashArray: isCancer ? null : "5 5",
        fillOpacity: isCancer ? fade * byId("opacity").value * !byId("heat").checked : 0,
      });
      display(shape, isOn && !this.#hidden.has(name));
    }
    for (const layer of this.#others) display(layer, isOn);
    for (const [kind, layer] of this.#shadings) display(layer, byId(kind).checked);
  }
}
