"""Results and slide records of formats 1 and 2. They keep their findings, and so their digests."""

from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from gleason.geometry import Array, Box
from gleason.results import Result
from gleason.results.folder import ARRAY, EDITABLE_FILES, RESULT

Fields = dict[str, Any]

_CLOSE_UP_CELLS = 56
_WRITING_SECONDS = 5
_NOT_REACHED = "It is not graded yet: "


def upgraded_result(fields: Fields) -> Fields:
    if fields["format_version"] == 1:
        fields = _from_format_1(fields)
    return _from_format_2(fields) if fields["format_version"] == 2 else fields


def upgraded_record(fields: Fields) -> Fields:
    return fields | {"format_version": 3}


def with_suspicious_scores(findings: Fields) -> Fields:
    """Formats 1 and 2 scored a suspicious slide or core as benign."""
    if findings.get("suspicious") and not findings.get("tumour_mm2"):
        findings = findings | {"score": findings.get("score") and "suspicious", "grade_group": None}
    if cores := findings.get("cores"):
        findings = findings | {"cores": list(map(with_suspicious_scores, cores))}
    return findings


def _from_format_2(fields: Fields) -> Fields:
    upgraded = with_suspicious_scores(fields) | {"format_version": 3}
    thresholds = {name: value for name, value in fields["model"]["thresholds"].items() if name != "highest_share"}
    upgraded["model"] = fields["model"] | {"thresholds": thresholds}
    if fields["settings"].get("rule") != "max":  # which alone ever cleaned up
        upgraded["settings"] = fields["settings"] | {"cleanup_um": 0}
    if fields["status"] == "failed" and "".join(fields.get("notes", [])).startswith(_NOT_REACHED):
        upgraded["status"] = "pending"
    return upgraded


def _from_format_1(fields: Fields) -> Fields:
    upgraded = dict(fields)
    upgraded["format_version"] = 2
    upgraded.pop("fingerprint", None)
    upgraded["sample"] = upgraded.pop("content", "")
    upgraded["unexamined_mm2"] = upgraded.pop("left_out_mm2", {})
    reasons = fields.get("review_reasons", [])
    upgraded["review_reasons"] = [{"kind": "other", "text": text} for text in reasons]
    upgraded["suspicious"] = any(text.startswith("A suspicious focus") for text in reasons)
    if groups := fields.get("group_probabilities"):
        upgraded["cancer_probability"] = round(1 - groups[0], 3)
        upgraded["suspicious"] |= bool(fields["tumour_mm2"]) and groups[0] > 0.5
    return upgraded


def upgraded_maps(stored: Mapping[str, Array], result: Result) -> Mapping[str, Array]:
    """The arrays of a `maps.npz`. Format 1 kept a close-up at the centre of some foci."""
    if "scored" in stored:
        return stored
    upgraded = {**stored, "scored": stored["classes"]}  # formats 1 and 2 mapped only the patterns that count
    if "readings" in stored:
        return upgraded
    assert result.slide
    boxes: list[tuple[int, ...]] = []
    for focus in result.foci:
        if (jpeg := stored.get(f"focus_{focus.number}")) is not None:
            column, row = result.slide.to_cells(*focus.centre)
            upgraded[f"close_up_{len(boxes)}"] = jpeg
            boxes.append(astuple(Box(int(column), int(row), 0, 0).grown(_CLOSE_UP_CELLS // 2)))
    upgraded["close_up_boxes"] = np.array(boxes)
    upgraded["left_out_cores"] = np.zeros_like(stored["left_out"])
    upgraded["readings"] = np.array("{}")
    return upgraded


def edited_without_checksums(folder: Path) -> list[str]:
    """The files of a result of format 1 or 2 that are newer than it. Their times are all there is to go by."""
    paths = (folder / name for name in (RESULT, ARRAY, *EDITABLE_FILES))
    times = {path.name: path.stat().st_mtime for path in paths if path.exists()}
    written = times.get(RESULT) or times.get(ARRAY, 0)
    return [name for name in EDITABLE_FILES if times.get(name, 0) > written + _WRITING_SECONDS]
