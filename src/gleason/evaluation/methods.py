"""A report's Methods paragraph. It cites only what a model's card does."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from gleason.evaluation.metrics import RESAMPLES
from gleason.evaluation.summary import Evaluation, Predictor
from gleason.models.card import Card

_RULES = {"isup": "the clinical scoring rules (ISUP)", "max": "the highest class of any pixel"}
_INTERVALS = (
    "Intervals are 95%: exact binomial for a share in which each patient counts once, or all or none are right, and "
    f"otherwise percentiles of {RESAMPLES:,} resamples of whole patients."
)


def methods(evaluation: Evaluation, predictors: Sequence[Predictor]) -> str:
    entries, said = [each.entry for each in predictors[0].observations], []
    if evaluation.manifest:
        said.append(f"The data were listed in {evaluation.manifest} (checksum {evaluation.manifest_checksum[:16]}).")
    if entries:
        patients, sites = {entry.patient_or_image for entry in entries}, Counter(entry.site for entry in entries)
        said.append(f"We evaluated {len(entries):,} images of {len(patients):,} patients (by site: {_listed(sites)}).")
    if origins := Counter(entry.label_origin for entry in entries if entry.label_origin):
        said.append(f"Labels came from reviews of a model's results ({_listed(origins)}).")
    for each, predictor in zip([evaluation, *evaluation.others], predictors, strict=True):
        said.append(predictor.description)
        if predictor.bundle:
            images, known = each.images_in_training, each.patients_in_training
            said.append(f"Of those evaluated, {images} images and, by their ids, {known} patients were known to it.")
            if not predictor.bundle.patient_ids:
                said[-1] = f"Of those evaluated, {images} images were known to it. Its patients are not on record."
    if settings := evaluation.settings:
        cleanup = f", after removing findings thinner than {settings.cleanup_um:g} µm" if settings.cleanup_um else ""
        specimens = " or ".join(sorted({entry.specimen or settings.specimen for entry in entries}))
        said.append(f"Each was scored as a {specimens.replace('tma-', 'TMA ')} by {_RULES[settings.rule]}{cleanup}.")
    software = f"gleason {evaluation.product_version} with ONNX Runtime {version('onnxruntime')}"
    return " ".join([*said, _INTERVALS, f"The analysis used {software}, on {evaluation.date}."])


def described(name: str, card: Card) -> str:
    data, kind = card.training_data, f"a {card.task} network (backbone: {card.architecture.get('backbone', 'unknown')})"
    if encoder := card.encoder:
        kind = f"a head on a frozen encoder ({encoder.name or 'not named'}, in tiles of {encoder.tile_um:.4g} µm)"
    credit = f" The data are credited to: {data.credit.rstrip('.')}." if data.credit else ""
    return f"The model {name} is {kind}, fitted on these images, by site: {_listed(data.images_by_site)}.{credit}"


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name or 'not stated'} {count:,}" for name, count in counts.items()) or "not stated"
