// Talking to the server.

import { reader } from "./reader.js";

const TIMEOUT_MS = 20_000;

export class RequestError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** The path at which `route` serves the result in `folder` to this reader. */
export function pathTo(route, folder, more = {}) {
  const query = new URLSearchParams({ reader: reader(), ...more });
  return `/${route}${folder && `/${folder.split("/").map(encodeURIComponent).join("/")}`}?${query}`;
}

export async function request(path, method = "GET", body = undefined) {
  const content = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const signal = method === "PUT" ? AbortSignal.timeout(TIMEOUT_MS) : undefined;
  let response;
  let answer;
  try {
    response = await fetch(path, { method, signal, ...content });
    answer = await response.json();
  } catch {
    throw new RequestError("The viewer does not answer. If it has stopped, start it again with: gleason view", 0);
  }
  if (!response.ok) throw new RequestError(answer.error, response.status);
  return answer;
}

/** A reviewer's entries as the server takes them. */
export function asEdit({ outlines, ...entries }, more = {}) {
  return { outlines, entries: { ...entries, ...more } };
}
