"""The numbers that turn a network's probabilities into findings. Each bundle has its own."""

from dataclasses import astuple, dataclass

SMALLEST_FOCUS_MM2 = 0.02
"""A few glands. Tissue of this size that was not examined could hide a cancer."""
SUSPICIOUS_FROM = 0.2
"""From this probability of cancer on, tissue is suspicious under any model."""


@dataclass(frozen=True)
class Thresholds:
    """What a finding must show to be counted. Fitted on held-out slides."""

    cancer_probability: float = 0.6
    """The strength that a focus needs to be cancer."""
    focus_mm2: float = 0.2
    """A focus of this size has nine tenths of its full strength, and a smaller one less."""
    pattern_mm2: float = 0.05
    pattern_share: float = 0.05
    """A pattern other than the commonest needs `pattern_mm2`. Unless that much is clear, it also needs this share."""
    higher_probability: float = 0.5
    """A place is above the lowest pattern if the higher ones together have more than this probability."""
    highest_probability: float = 0.8
    """Likewise for pattern 5 against 4. It is higher, since networks mistake 4 for 5."""
    suspicious_from: float = SUSPICIOUS_FROM
    """Tissue is benign only under this probability of cancer."""

    def __post_init__(self) -> None:
        probabilities = (self.cancer_probability, self.higher_probability, self.highest_probability)
        if not (all(0 < each < 1 for each in probabilities) and min(astuple(self)) >= 0):
            raise ValueError("a probability must lie between 0 and 1, and no threshold may be negative")


@dataclass(frozen=True)
class Certainty:
    """How far a model's findings can be trusted. Fitted along with its thresholds."""

    cancer_slope: float = 2.0
    cancer_offset: float = 0.0
    """A core's log-odds of cancer, as a line in how far those of its strongest focus pass `cancer_probability`."""
    pattern_spread: float = 0.7
    """The standard deviation, from slide to slide, of how far the network leans to higher patterns, in log-odds."""
    step_slopes: tuple[float, ...] = (1.0,) * 5
    step_offsets: tuple[float, ...] = (0.0,) * 5
    """For a model that judges whole slides: a line in the log-odds of each step, from benign up to Grade Group 5."""
