// Figures, groups and review states in words.

import { element } from "./dom.js";

export function number(value, digits, unit = "") {
  if (value === null || value === undefined) return "–";
  const smallest = 10 ** -digits;
  const isTiny = value > 0 && value < smallest / 2;
  return (isTiny ? `<${smallest.toFixed(digits)}` : value.toFixed(digits)) + unit;
}

export const percent = (value) => (value >= 99.5 && value < 100 ? ">99%" : number(value, 0, "%"));

export const counted = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;

export function figuresOf({ tumour_mm2, tumour_length_mm, length_mm, percent: shares }) {
  if (!tumour_mm2) return [];
  const length = `${number(tumour_length_mm, 1)} of ${number(length_mm, 1, " mm")}`;
  const extent = `Tumour: ${tumour_length_mm ? length : number(tumour_mm2, 2, " mm²")}`;
  return shares[4] ? [extent, `Pattern 4: ${percent(shares[4])}`] : [extent];
}

export function signature({ reviewer, saved_at, blind }) {
  const time = new Date(saved_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return `${reviewer && `by ${reviewer} `}on ${time}${blind ? ", blind" : ""}`;
}

export function caseName({ patient, case: name }) {
  return [patient && `Patient ${patient}`, name && name !== patient && `Case ${name}`].filter(Boolean).join(" · ");
}

/** The part and the position come first, so that a long file name does not cut them off. */
export function nameOf({ part, core, file_name }) {
  const place = [part, core].filter(Boolean).join(" ");
  return element("div", { className: "name" }, place && element("b", {}, `${place} `), file_name);
}

export function stateTags(row) {
  const tag = (text, kind) => element("span", { className: `tag ${kind}` }, text);
  return [
    row.is_confirmed && tag("confirmed", "done"),
    row.has_draft && tag("draft", "draft"),
    row.awaits_review && tag(row.is_disputed ? "readers disagree" : "needs review", "review"),
    row.second_opinion && tag("model differs", ""),
  ];
}
