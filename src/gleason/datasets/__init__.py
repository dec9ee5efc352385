"""Tables, manifests, masks and the splitting of patients."""

from gleason.datasets.entry import Entry, scored_groups
from gleason.datasets.manifest import read_manifest, read_manifests, write_manifest
from gleason.datasets.outlines.mask_files import ContradictedMaskError, read_mask
from gleason.datasets.outlines.masks import majority_vote, read_truth
from gleason.datasets.splits import Split, assign_folds, cross_validation_splits, parted_twins, split_entries
from gleason.datasets.twins import mark_twins

__all__ = [
    "ContradictedMaskError",
    "Entry",
    "Split",
    "assign_folds",
    "cross_validation_splits",
    "majority_vote",
    "mark_twins",
    "parted_twins",
    "read_manifest",
    "read_manifests",
    "read_mask",
    "read_truth",
    "scored_groups",
    "split_entries",
    "write_manifest",
]
