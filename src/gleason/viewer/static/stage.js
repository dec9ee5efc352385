// The slide's pixels, and moving about on them. Leaflet works in µm; every other module in level-0 pixels.

import * as L from "/leaflet/leaflet-src.esm.js";
import { pathTo } from "./api.js";
import { byId, fill, linkButton } from "./dom.js";

const ZOOM_0_MPP = 128; // as the server cuts its tiles
const CLOSEST_JUMP_ZOOM = 7; // 1 µm to a pixel, as under a 10× objective
const OBJECTIVE_AT_1_MPP = 10;
const REST_MS = 200; // browsers refuse an address that changes at every step of a drag

export const inUnits = (um, digits) => (um < 1000 ? `${Math.round(um)} µm` : `${+(um / 1000).toFixed(digits)} mm`);

const ScaleBar = L.Control.Scale.extend({
  _updateMetric(longest) {
    const length = this._getRoundNum(longest);
    const objective = (OBJECTIVE_AT_1_MPP * this.options.maxWidth) / longest;
    this._updateScale(this._mScale, `${inUnits(length, 0)} · ${+objective.toPrecision(2)}×`, length / longest);
  },
});

export class Stage {
  map;
  #view;
  #tiles;
  #isZooming = false;
  #onMove;
  #restTimer;

  /** `onMove` hears the centre and zoom, as text that `show` takes. */
  constructor(onMove) {
    this.#onMove = onMove;
    const transformation = new L.Transformation(1 / ZOOM_0_MPP, 0, 1 / ZOOM_0_MPP, 0);
    this.map = L.map("stage", {
      crs: { ...L.CRS.Simple, transformation },
      center: [0, 0],
      zoom: 0,
      minZoom: -1,
      zoomSnap: 0.25,
      wheelPxPerZoomLevel: 90,
      attributionControl: false,
      boxZoom: false,
      fadeAnimation: false,
      keyboard: false,
      trackResize: false,
    });
    new ScaleBar({ imperial: false, maxWidth: 220 }).addTo(this.map);
    new ResizeObserver(() => this.map.invalidateSize()).observe(byId("stage"));
    this.map.on("zoomanim zoomend", ({ type }) => {
      this.#isZooming = type === "zoomanim";
    });
    this.map.on("moveend", () => {
      clearTimeout(this.#restTimer);
      this.#restTimer = setTimeout(() => this.reportView(), REST_MS);
    });
  }

  get isShowing() {
    return Boolean(this.#view);
  }

  get centre() {
    return this.toPoint(this.map.getCenter());
  }

  /** How many level-0 pixels one pixel of the screen spans. */
  get scale() {
    return ZOOM_0_MPP / 2 ** this.map.getZoom() / this.#view.mpp[0];
  }

  toLatLng = ([x, y]) => L.latLng(y * this.#view.mpp[1], x * this.#view.mpp[0]);

  toPoint = ({ lat, lng }) => [+(lng / this.#view.mpp[0]).toFixed(1), +(lat / this.#view.mpp[1]).toFixed(1)];

  toBounds = ([left, top, right, bottom]) => L.latLngBounds(this.toLatLng([left, top]), this.toLatLng([right, bottom]));

  reportView() {
    if (this.#view) this.#onMove([...this.centre.map(Math.round), +this.map.getZoom().toFixed(2)].join("_"));
  }

  clear() {
    this.#view = undefined;
    this.#tiles?.remove();
    byId("lost-tiles").hidden = true;
    this.map.stop();
  }

  /** Show a slide at the centre and zoom `at`, or whole. Its scale is that of the result `basis`. */
  show(folder, { view, basis }, at = "") {
    this.clear();
    this.#view = view;
    const maxZoom = view.finest_zoom + 2;
    const zoomOffset = devicePixelRatio >= 1.5 ? 1 : 0; // a dense screen takes the next finer tiles, at half the size
    const zooms = { zoomOffset, minZoom: -1, minNativeZoom: 0, maxNativeZoom: view.finest_zoom - zoomOffset, maxZoom };
    const options = { tileSize: view.tile / 2 ** zoomOffset, bounds: this.toBounds(view.bounds), ...zooms };
    const [x, y, zoom] = at.split("_").map(Number);
    this.#whenStill(() => {
      this.map.invalidateSize();
      this.map.options.maxZoom = maxZoom;
      if ([x, y, zoom].every(Number.isFinite)) this.map.setView(this.toLatLng([x, y]), zoom, { reset: true });
      else this.fit({ reset: true });
      this.#tiles = L.tileLayer(pathTo("tiles/{z}/{x}/{y}", folder, { basis }), options).addTo(this.map);
      this.#tiles.on("tileerror", ({ tile }) => view === this.#view && this.#markLost(tile));
      this.reportView();
    });
  }

  fit(options = {}) {
    this.#whenStill(() => this.map.fitBounds(this.toBounds(this.#view.bounds), { padding: [24, 24], ...options }));
  }

  goTo(bounds) {
    byId("frame").scrollIntoView({ block: "nearest" });
    const options = { maxZoom: CLOSEST_JUMP_ZOOM, padding: [40, 40], duration: 0.3 };
    this.#whenStill(() => this.map.flyToBounds(this.toBounds(bounds), options));
  }

  zoom(steps) {
    this.#whenStill(() => this.map.setZoom(this.map.getZoom() + steps));
  }

  /** By pixels of the screen. */
  pan(x, y) {
    this.#whenStill(() => this.map.panBy([x, y], { animate: false }));
  }

  /** Left white, it would pass for glass. */
  #markLost(tile) {
    tile.classList.add("lost-tile");
    const retry = () => {
      byId("lost-tiles").hidden = true;
      this.#tiles.remove().addTo(this.map);
    };
    fill("lost-tiles", "The hatched parts could not be loaded. ", linkButton("Try again", retry));
    byId("lost-tiles").hidden = false;
  }

  /** Leaflet drops a move that is asked for while it zooms. One that waits must not reach another slide. */
  #whenStill(move) {
    const view = this.#view;
    if (this.#isZooming) this.map.once("zoomend", () => setTimeout(() => view === this.#view && this.#whenStill(move)));
    else if (view) move();
  }
}

export function boundsOf(points) {
  const { min, max } = L.bounds(points);
  return [min.x, min.y, max.x, max.y];
}
