"""Tables, manifests, masks and the splitting of patients."""

from gleason.datasets.manifest import Entry, read_manifest, read_manifests, write_manifest
from gleason.datasets.masks import majority_vote, read_mask, read_truth
from gleason.datasets.splits import Split, assign_folds, split_entries

__all__ = [
    "Entry",
    "Split",
    "assign_folds",
    "majority_vote",
    "read_manifest",
    "read_manifests",
    "read_mask",
    "read_truth",
    "split_entries",
    "write_manifest",
]
