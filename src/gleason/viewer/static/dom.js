// Building the page. Text only ever goes in as text, so a file's name cannot become markup.

export const byId = (id) => document.getElementById(id);

/** Children may be nested lists. False, null and empty ones are left out. */
const present = (children) => children.flat(Number.POSITIVE_INFINITY).filter((child) => child || child === 0);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...present(children));
  return node;
}

export function svgElement(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

/** Replace what an element holds. A control that had the cursor keeps it, if it is still there. */
export function fill(id, ...children) {
  const parent = byId(id);
  const nameOf = (control) => control.ariaLabel ?? control.textContent;
  const focused = parent.contains(document.activeElement) && nameOf(document.activeElement);
  parent.replaceChildren(...present(children));
  if (!focused) return;
  const controls = [...parent.querySelectorAll("a, button, input")];
  controls.find((control) => nameOf(control) === focused)?.focus({ preventScroll: true });
}

export const button = (text, onclick, properties = {}) =>
  element("button", { type: "button", onclick, ...properties }, text);

export const linkButton = (text, onclick, properties = {}) =>
  button(text, onclick, { className: "link", ...properties });

export const muted = (...text) => element("p", { className: "muted" }, text);

export const warning = (...children) => element("div", { className: "warning" }, children);

export const tableRow = (cells, properties = {}) =>
  element(
    "tr",
    properties,
    cells.map((cell) => element("td", {}, cell)),
  );

export function table(header, rows) {
  const titles = header.map((name) => element("th", {}, name));
  return element("table", {}, element("thead", {}, element("tr", {}, titles)), element("tbody", {}, rows));
}

export function swatch(background) {
  const node = element("span", { className: "swatch" });
  node.style.background = background;
  return node;
}

let toastTimer;

export function toast(message) {
  Object.assign(byId("toast"), { textContent: message, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => {
    byId("toast").hidden = true;
  }, 6000);
}

/** Show a dialog. Resolves to whether it was closed by its button of the value `yes`. */
export function ask(id) {
  const dialog = byId(id);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}
