"""The report on a case: as a page, and as text to paste. Both show the same lines."""

import json
import re
from collections.abc import Iterator
from functools import cache

from gleason.files import checksum
from gleason.report.pages import render, written_on
from gleason.report.words import (
    NO_CANCER,
    grade_in_words,
    headline,
    identity,
    number,
    open_reasons,
    pending,
    signature,
    subtype_facts,
    unexamined_areas,
)
from gleason.results import NOTICE, Findings, Row
from gleason.results.case import Case, CaseCore, Summary
from gleason.results.corrections import ASSESSMENTS, Assessment
from gleason.results.result import UNEXAMINED_STATUSES

Fact = tuple[str, str]
"""An item of a report, and its answer."""

_NOT_MEASURED = "not measured"
_METHODS = {
    "biopsy": "Tumour lengths are given with separate foci summed, and end to end. "
    "The items follow the CAP and ICCR data sets for prostate biopsies.",
    "resection": "The dominant nodule is the largest by its area on one slide. The grades follow the CAP and ICCR data "
    "sets for radical prostatectomies, but margins and stage are not assessed.",
}


@cache  # each review asks for those of all the cases
def case_file_stem(case_key: tuple[str, str]) -> str:
    """A case's name in `cases/`. The checksum tells apart cases whose names a file system would not."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", " ".join(dict.fromkeys(case_key)))[:60].strip("-") or "case"
    return f"{readable}-{checksum(json.dumps(case_key))[:8]}"


def case_headline(case: Case) -> tuple[str, str]:
    """A case's answer in words, and its Grade Group. For cancer that is its highest grade."""
    whole = case.whole
    return headline(whole.highest.findings) if whole.highest else summary_headline(whole)


def summary_headline(summary: Summary) -> tuple[str, str]:
    """A part's answer in words, and its Grade Group. For cancer that is the grade of all its tumour together."""
    if summary.call == "cancer":
        if summary.pooled.score:
            return headline(summary.pooled)
        if summary.open_scores:
            return f"Gleason {' to '.join(summary.open_scores)}", ""
        return headline(summary.highest.findings) if summary.highest else ("Cancer", "")
    if summary.call == "suspicious":
        return "Suspicious", ""
    if summary.call == "benign":
        return NO_CANCER, ""
    if any(row.final_status == "graded" for row in summary.rows):
        return "Incomplete: not all the tissue was examined", ""
    return "Not examined" if summary.unexamined_slides else "No tissue", ""


def case_facts(case: Case) -> list[Fact]:
    """The items of a case as a whole."""
    whole, facts = case.whole, []
    if whole.highest:
        facts.append(("Highest grade", f"{grade_in_words(whole.highest.findings)} ({whole.highest.where})"))
    facts += _dominant_nodule(whole)
    if whole.call == "cancer" and whole.pooled.score:
        facts.append(("Global grade", grade_in_words(whole.pooled)))
    elif whole.open_scores:
        facts.append(("Global grade", f"from {' to '.join(whole.open_scores)}, as not all the patterns were measured"))
    facts += _extent(whole)
    if greatest := whole.most_involved:
        facts.append(("Greatest involvement", f"{_lengths(greatest.findings)} ({greatest.where})"))
    elif whole.call == "cancer" and whole.pooled.length_mm:
        facts.append(("Greatest involvement", _NOT_MEASURED))
    facts.append(("Not examined", _not_examined(whole) or "nothing"))
    answers = {"Histological type": "; ".join(whole.histological_types) or Assessment.NOT_ASSESSED.value}
    answers |= {ASSESSMENTS[name]: answer.value for name, answer in whole.assessments.items()}
    unassessed = [item for item, answer in answers.items() if answer == Assessment.NOT_ASSESSED]
    facts += [(item, answer) for item, answer in answers.items() if item not in unassessed]
    return [*facts, ("Not assessed", "; ".join(unassessed) or "nothing")]


def part_facts(part: Summary) -> list[Fact]:
    """The items of one part, but for its grade. What was not assessed is left to the case's list."""
    facts = []
    if part.highest and part.highest.findings.score != part.pooled.score:
        facts.append(("Highest grade", f"{grade_in_words(part.highest.findings)} ({part.highest.where})"))
    facts += _extent(part)
    facts += [_levels(core) for core in part.needle_cores if len(core.levels) > 1]
    for row in part.rows:
        facts += _pieces(row, is_named=len(part.rows) > 1)
    if not_examined := _not_examined(part):
        facts.append(("Not examined", not_examined))
    if part.histological_types:
        facts.append(("Histological type", "; ".join(part.histological_types)))
    for answer in (Assessment.PRESENT, Assessment.ABSENT):
        if titles := [ASSESSMENTS[name] for name, given in part.assessments.items() if given is answer]:
            facts.append((answer.capitalize(), "; ".join(titles)))
    return facts


def review_progress(summary: Summary) -> str:
    """How much of it a person has confirmed, in a sentence."""
    total = sum(row.result.status != "no_tissue" or row.confirmed is not None for row in summary.rows)
    drafts = sum(row.draft is not None for row in summary.rows)
    waiting = f" Drafts that are not confirmed, and do not count yet: {drafts}." if drafts else ""
    if not summary.reviewed:
        return f"Not reviewed: these are the model's results.{waiting}"
    by_whom = f" by {', '.join(summary.reviewers)}" if summary.reviewers else ""
    rest = "" if summary.reviewed == total else " The rest are the model's results."
    return f"{summary.reviewed} of {total} images confirmed{by_whom}.{rest}{waiting}"


def slide_lines(row: Row) -> list[str]:
    """Whose answer a slide's is, the model's answer, and what a reader should know of it."""
    model = grade_in_words(row.result, row.result.status)
    drafts = [pending(row.draft)] if row.draft else []
    if review := row.confirmed:
        lines = [f"{grade_in_words(row.final, row.final_status)}. Confirmed {signature(review)}."]
        lines += [row.final.grade_note] if row.final.suspicious and row.final.grade_note else []
        lines += [f"Settled by {row.reviews.settled_by} ({row.reviews.in_words})."] if row.reviews.settled_by else []
        lines += [f"Note: {review.note}"] if review.note else []
        lines.append(f"Model: {model}. {row.second_opinion}".rstrip())
    elif row.result.status in UNEXAMINED_STATUSES:
        return [f"{model}.", " ".join(open_reasons(row)), *drafts]
    else:
        lines = [f"{model}. The model's result, not reviewed."]
    if reasons := open_reasons(row):
        lines.append(f"Needs review: {' '.join(reasons)}")
    return lines + drafts


def case_page(case: Case) -> str:
    return render(
        "case.html",
        title=identity(case.patient, case.name),
        case=case,
        verdict=case_headline(case),
        progress=review_progress(case.whole),
        facts=case_facts(case),
        method=_method(case),
        stem=case_file_stem((case.patient, case.name)),
        part_title=_part_title,
        part_facts=part_facts,
        summary_headline=summary_headline,
        slide_lines=slide_lines,
    )


def case_text(case: Case) -> str:
    """Plain lines that survive pasting into any editor, whatever its font."""
    lines = [identity(case.patient, case.name), NOTICE, ""]
    label = "Highest grade: " if case.whole.highest else ""
    lines += [label + ", ".join(filter(None, case_headline(case))), review_progress(case.whole), *case.whole.notes]
    for part in case.parts:
        lines += ["", f"{_part_title(case, part)}: {', '.join(filter(None, summary_headline(part)))}"]
        lines += [f"- {item}: {answer}" for item, answer in part_facts(part)]
        lines += [f"- {row.title}: {' '.join(slide_lines(row))}" for row in part.rows]
    lines += ["", "Case summary", *(f"- {item}: {answer}" for item, answer in case_facts(case))]
    lines += ["", _method(case), written_on()]
    # A line break in a name or a note must not pass for a line of the report.
    return "".join(" ".join(line.split()) + "\n" for line in lines)


def _method(case: Case) -> str:
    specimens = {row.specimen for row in case.whole.rows}
    methods = [text for specimen, text in _METHODS.items() if specimen in specimens]
    return " ".join(["Percentages of a pattern are of the tumour's area.", *methods, "This is not a certified report."])


def _dominant_nodule(summary: Summary) -> Iterator[Fact]:
    if slides := [row for row in summary.rows if row.final.nodules]:
        row = max(slides, key=lambda row: row.final.nodules[0].tumour_mm2 or 0)
        nodule = row.final.nodules[0]
        text = f"{grade_in_words(nodule)}; {number(nodule.tumour_mm2, 2, ' mm²')} ({row.title}, nodule 1)"
        yield "Dominant nodule", text if summary.pooled.tumour_mm2 else _NOT_MEASURED


def _part_title(case: Case, part: Summary) -> str:
    if part.part:
        return f"Part {part.part}"
    return "Images of no part" if len(case.parts) > 1 else "All images"


def _extent(summary: Summary) -> Iterator[Fact]:
    pooled, is_cancer = summary.pooled, summary.call == "cancer"
    if is_cancer:
        yield "Pattern 4", _share(pooled, "4")
        if pooled.percent.get("5"):
            yield "Pattern 5", _share(pooled, "5")
    yield from subtype_facts(pooled)
    positive, cores = summary.least_counts
    if cores:
        at_least = "at least " if summary.positive_cores is None else ""
        yield "Positive cores", f"{at_least}{positive} of {cores}{'' if summary.cores else ' or more'}"
    if is_cancer and pooled.tumour_mm2 is None:
        yield "Tumour extent", _NOT_MEASURED
    elif is_cancer and pooled.tumour_length_mm:
        yield "Tumour length", _lengths(pooled)
    elif is_cancer:
        yield "Tumour area", f"{number(pooled.tumour_mm2, 2)} of {number(pooled.tissue_mm2, 2, ' mm²')}"
    elif pooled.length_mm:
        yield "Length of cores", number(pooled.length_mm, 1, " mm")


def _pieces(row: Row, *, is_named: bool) -> Iterator[Fact]:
    """A line for each core or nodule that is not benign."""
    slide = f" of {row.title}" if is_named else ""
    for core in row.final.cores:
        name = core.name.capitalize() + slide
        if core.suspicious:
            yield name, "suspicious"
        elif core.tumour_mm2:
            extent = _lengths(core) if core.number else number(core.tumour_mm2, 2, " mm²")
            yield name, f"{grade_in_words(core)}; {extent}"
    for index, nodule in enumerate(row.final.nodules, 1):
        yield f"Nodule {index}{slide}", f"{grade_in_words(nodule)}; {number(nodule.tumour_mm2, 2, ' mm²')}"


def _levels(core: CaseCore) -> Fact:
    grade = grade_in_words(core.findings) + (f"; {_lengths(core.findings)}" if core.findings.tumour_mm2 else "")
    levels = "; ".join(f"{level.where} ({level.section.score or level.section.call})" for level in core.levels)
    return f"One core at {len(core.levels)} levels", f"{grade}. Counted once: {levels}"


def _share(findings: Findings, pattern: str) -> str:
    if pattern not in findings.percent:
        return _NOT_MEASURED
    is_uncounted = findings.percent[pattern] and findings.score and pattern > max(findings.score.split("+"))
    return number(findings.percent[pattern], 0, "% of the tumour") + (", not in the score" if is_uncounted else "")


def _lengths(findings: Findings) -> str:
    summed = f"{number(findings.tumour_length_mm)} of {number(findings.length_mm, 1, ' mm')}"
    summed += f" ({number(findings.involved_percent, 0, '%')})"
    if number(findings.tumour_span_mm) == number(findings.tumour_length_mm):
        return summed
    span = f"{number(findings.tumour_span_mm, 1, ' mm')} ({number(findings.span_percent, 0, '%')})"
    return f"{summed}, or {span} end to end"


def _not_examined(summary: Summary) -> str:
    slides = [f"{row.title} ({row.final_status.replace('_', ' ')})" for row in summary.unexamined_slides]
    return "; ".join([*slides, *unexamined_areas(summary.pooled)])
