// The fields of a review: score, assessments and note.

import { byId, element } from "./dom.js";

const SCORES = ["benign", "3+3", "3+4", "4+3", "4+4", "3+5", "5+3", "4+5", "5+4", "5+5"];
const NOT_ASSESSED = "not assessed";
const ANSWERS = { present: "Present", absent: "Absent", [NOT_ASSESSED]: "Not assessed" };

export class Form {
  #fields = byId("review").elements;
  #assessments;

  /** `onEdit(changes, field)` hears what the reviewer enters. `field` is given while they type. */
  constructor({ assessments, types }, onEdit) {
    this.#assessments = assessments.map(([name]) => name);
    this.#fields.score.append(new Option("", ""), ...SCORES.map((score) => new Option(score)));
    this.#fields.histological_type.append(...types.map((type) => new Option(type)));
    byId("assessment-rows").append(...assessments.map(([name, title]) => assessmentRow(name, title)));

    byId("review").addEventListener("submit", (event) => event.preventDefault());
    byId("review").addEventListener("input", ({ target: { name, type, checked, value } }) => {
      if (name === "note") onEdit({ note: value }, name);
      else onEdit({ [name]: type === "checkbox" ? checked : value || null });
    });
    byId("rest-absent").addEventListener("click", () => {
      const open = this.#assessments.filter((name) => this.#fields[name].value === NOT_ASSESSED);
      const isImplied = (name) => name === "intraductal" && this.#fields.intraductal_in_grade.value === "present";
      onEdit(Object.fromEntries(open.map((name) => [name, isImplied(name) ? "present" : "absent"])));
    });
  }

  draw(entries, slide, findings) {
    const fields = this.#fields;
    fields.score.options[0].text = slide.has_map ? `From the map: ${findings.drawn_verdict}` : "None";
    fields.score.value = entries.score ?? "";
    byId("endorse").hidden = !slide.has_map;
    fields.rest_is_benign.checked = entries.rest_is_benign;
    for (const name of [...this.#assessments, "histological_type", "note"]) {
      const value = entries[name] === NOT_ASSESSED ? (findings.from_the_map[name] ?? NOT_ASSESSED) : entries[name];
      if (fields[name].value !== value) fields[name].value = value;
    }
    const count = (answer) => this.#assessments.filter((name) => fields[name].value === answer).length;
    const counts = Object.keys(ANSWERS).filter(count);
    byId("assessed").textContent = counts.map((answer) => `${count(answer)} ${answer}`).join(", ");
    byId("rest-absent").disabled = count(NOT_ASSESSED) === 0;
  }

  /** Put the cursor in a field. */
  focus(name) {
    if (name !== "assessments") return this.#fields[name].focus();
    byId("assessments").open = true;
    byId("assessment-rows").querySelector(":checked").focus();
  }
}

function assessmentRow(name, title) {
  const choices = Object.entries(ANSWERS).map(([value, text]) =>
    element("label", {}, element("input", { type: "radio", name, value }), element("span", {}, text)),
  );
  const answers = element("span", { className: "answers" }, choices);
  return element(
    "div",
    { className: "assessment", role: "radiogroup", ariaLabel: title },
    element("span", {}, title),
    answers,
  );
}
