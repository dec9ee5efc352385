"""What a network is asked to learn. The loop adds up the losses of the objectives that it is given.

To add one, subclass `Objective` and list it in `masks.mask_objectives` or `scores.score_objectives`. Its settings go
in `recipe.LossSettings`. What a batch tells it comes from `read`, of `PatchFeed` for masks and `BagFeed` for scores.
"""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from gleason.training.feed import Batch


class Objective(ABC):
    """One term of the loss. It should not wait for the device, as `item()` and boolean indexing do."""

    @abstractmethod
    def loss(self, output: Any, batch: Batch, progress: Tensor) -> Tensor:
        """The loss of the network's `output` on `batch`. `progress` runs from 0 to 1 over the whole run."""

    def hits(self, output: Any, batch: Batch) -> Tensor | None:
        """Two counts, for the curve of accuracy: the right answers, and all that were judged."""
        return None
