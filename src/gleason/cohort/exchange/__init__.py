"""Exporting a cohort for other programs. An export is written whole or not at all, and never over a user's work."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from gleason.cohort.exchange.anonymous import export_anonymous
from gleason.cohort.exchange.files import Exported
from gleason.cohort.exchange.manifest import export_manifest
from gleason.cohort.exchange.qupath import export_qupath
from gleason.cohort.store import Cohort
from gleason.datasets import Entry
from gleason.errors import UsageError, install_command
from gleason.files import StrPath

_log = logging.getLogger(__name__)

ExportFormat = Literal["manifest", "qupath", "dicom", "anonymous"]


def export(
    out: StrPath,
    target: StrPath,
    format: ExportFormat = "manifest",
    slides: StrPath | None = None,
    keep: Sequence[str] = (),
) -> Exported:
    """What was written to `target`, and what was left out. `slides` is a folder to look in for slides that moved.

    `target` is a CSV file for a manifest, and otherwise a folder. Raises UsageError if there is nothing to export.
    `keep` names the manifest's columns that an anonymous export may hold.
    """
    cohort = Cohort.open(out, slides)
    if format == "anonymous":
        return export_anonymous(cohort, Path(target), keep)
    if format == "manifest":
        return export_manifest(cohort, Path(target))
    if format == "qupath":
        return export_qupath(cohort, Path(target))
    if format == "dicom":
        try:
            from gleason.cohort.exchange.dicom import export_dicom
        except ModuleNotFoundError as error:
            raise UsageError(f"this needs more packages: run {install_command('dicom')}") from error
        return export_dicom(cohort, Path(target))
    raise UsageError(f"{format!r} is not a format: choose manifest, qupath, dicom or anonymous")


def export_reviews(out: StrPath, manifest: StrPath) -> list[Entry]:
    """The confirmed reviews, once written as a manifest for `evaluate` and `train`. What is left out is logged."""
    exported = export(out, manifest)
    for sentence in exported.left_out:
        _log.warning("Left out: %s", sentence)
    return exported.entries
