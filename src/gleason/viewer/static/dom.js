// Building the page. Text only ever goes in as text, so a file's name cannot become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export function fill(id, ...children) {
  byId(id).replaceChildren(...children.flat().filter(Boolean));
}

export function swatch(colour) {
  const node = element("span", { className: "swatch" });
  node.style.background = colour;
  return node;
}

export function number(value, digits, unit = "") {
  if (value === null || value === undefined) return "–";
  const smallest = 10 ** -digits;
  return (value > 0 && value < smallest / 2 ? `<${smallest.toFixed(digits)}` : value.toFixed(digits)) + unit;
}

let toastTimer;

export function toast(message, isError = false) {
  Object.assign(byId("toast"), { textContent: message, hidden: false, className: isError ? "error" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), isError ? 15000 : 6000);
}

export async function request(path, method = "GET", body = undefined, headers = {}) {
  const options = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json", ...headers } };
  const response = await fetch(path, { method, ...options }).catch(() => {
    throw new Error("The viewer is not running. Start it again with: gleason view");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? response.statusText);
  return answer;
}
