// Who is reading. The name is asked for once, and kept by the browser; each tab may have its own.

import { ask, byId } from "./dom.js";

const KEY = "reviewer";

let name = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY) ?? "";

/** Whoever opens a new tab may not be the last reader, and must not be shown that reader's slides. */
export function forgetLastReader() {
  name = sessionStorage.getItem(KEY) ?? "";
}

export const reader = () => name;

function setReader(typed) {
  name = typed.trim();
  byId("reviewer").value = name;
  for (const storage of [sessionStorage, localStorage]) storage.setItem(KEY, name);
}

export function listenForReader(onChange) {
  setReader(name);
  byId("reviewer").addEventListener("change", ({ target }) => {
    setReader(target.value);
    onChange();
  });
}

/** Resolves to whether there is a name. */
export async function requireReader() {
  if (!name && (await ask("ask-name"))) setReader(byId("ask-name").querySelector("input").value);
  return Boolean(name);
}
