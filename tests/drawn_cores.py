"""Slides of ragged needle cores that bend, break, touch, cross and repeat. A point is x + iy, in mm."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from helpers import examination_of, perfect_probabilities

from gleason import Settings, interpret

CELLS_PER_MM, STEP_MM = 125, 0.02


@dataclass(frozen=True)
class Section:
    axis: np.ndarray
    sides: np.ndarray
    """How far its two edges lie from the axis."""
    values: np.ndarray
    """The mask value at each step: 0 in a break."""

    @property
    def length(self):
        return np.abs(np.gradient(self.axis))[self.values > 0].sum()

    def placed(self, share, point, degrees):
        """With the place at `share` of its length on `point`, and running there in the direction `degrees`."""
        index = round(share * (len(self.axis) - 1))
        turn = np.exp(1j * (np.radians(degrees) - np.angle(np.gradient(self.axis)[index])))
        return replace(self, axis=(self.axis - self.axis[index]) * turn + point)


def wobble(random, count, mm):
    """Noise of deviation 1 that changes over about `mm`."""
    noise = cv2.GaussianBlur(random.normal(size=(1, count + 2000)), (0, 0), sigmaX=mm / STEP_MM, sigmaY=0.1)[0]
    return noise[:count] / noise.std()


def core(random, length=None, width=None, bend=0.2, may_break=True, value=1):
    count = round((length or random.uniform(6, 14)) / STEP_MM)
    axis = STEP_MM * np.exp(1j * bend * wobble(random, count, 1.5)).cumsum()
    half = (width or random.uniform(0.5, 0.9)) / 2
    sides = half * np.array([1 + 0.1 * wobble(random, count, 0.2) + 0.08 * wobble(random, count, 1) for _ in "lr"])
    from_tip = STEP_MM * np.minimum(np.arange(count), np.arange(count)[::-1])
    values = np.full(count, value, np.uint8)
    if may_break and random.random() < 0.4:
        start = round(count * random.uniform(0.2, 0.7))
        values[start : start + round(random.uniform(0.2, 0.9) / STEP_MM)] = 0
    return Section(axis, sides * np.sqrt((from_tip / half).clip(0.05, 1)), values)


def level(random, section):
    """Another section of the same core: a little thinner or thicker, with other edges, and maybe the other way up."""
    count = len(section.axis)
    sides = section.sides * (random.uniform(0.93, 1.07) + 0.03 * np.array([wobble(random, count, 0.2) for _ in "lr"]))
    if random.random() < 0.3:
        return replace(section, axis=section.axis.conj(), sides=sides[::-1])
    return replace(section, sides=sides)


def apart(random):
    cores = [core(random, bend=random.uniform(0.1, 0.4)) for _ in range(random.integers(1, 4))]
    return stacked(cores), cores


def stacked(sections):
    """Each below the last, with glass between."""
    placed, top = [], 0
    for section in sections:
        placed.append(
            replace(section, axis=section.axis - section.axis.real.min() + 1j * (top - section.axis.imag.min()))
        )
        top = placed[-1].axis.imag.max() + 2.5
    return placed


def vee(random):
    cores = [core(random), core(random)]
    return [cores[0].placed(0, 0, 0), cores[1].placed(0, 0, random.uniform(25, 100))], cores


def cross(random):
    cores, shares = [core(random), core(random)], random.uniform(0.3, 0.7, 2)
    return [cores[0].placed(shares[0], 0, 0), cores[1].placed(shares[1], 0, random.uniform(30, 150))], cores


def tee(random):
    cores = [core(random), core(random)]
    edge = 1j * (cores[0].sides[0].mean() - 0.1)
    return [cores[0].placed(random.uniform(0.3, 0.7), 0, 0), cores[1].placed(0, edge, random.uniform(45, 135))], cores


def side_by_side(random):
    """The second follows the first, across a gap that may close."""
    first, second = (core(random, width=random.uniform(0.4, 0.7), bend=0.1, may_break=False) for _ in "ab")
    first, second = sorted((first, second), key=lambda each: -each.length)
    count, start = len(second.axis), random.integers(len(first.axis) - len(second.axis) + 1)
    offset = np.median(first.sides[0]) + np.median(second.sides[1]) + random.uniform(0.05, 0.3)
    beside = (first.axis + 1j * offset * np.gradient(first.axis) / STEP_MM)[start : start + count]
    cores = [first, replace(second, axis=beside)]
    return cores, cores


def repeats(random):
    one = core(random)
    turns = random.uniform(-10, 10, 3) if random.random() < 0.5 else random.uniform(0, 360, 3)
    return stacked([level(random, one).placed(0.5, 0, turn) for turn in turns[: random.integers(2, 4)]]), [one]


def ribbon(random):
    one, sections, start = core(random, length=random.uniform(5, 9), bend=0.1), [], 0
    for _ in range(3):
        sections.append(level(random, one).placed(0, start, random.uniform(-5, 5)))
        start = sections[-1].axis[-1] + random.uniform(0.4, 1.2)
    return sections, [one]


LAYOUTS = (apart, vee, cross, tee, side_by_side, repeats, ribbon)


def mask_of(sections, degrees=0):
    """A later section lies over an earlier one."""
    axes = [CELLS_PER_MM * np.exp(1j * np.radians(degrees)) * section.axis for section in sections]
    every = np.concatenate(axes)
    corner = every.real.min() + 1j * every.imag.min() - 100 - 100j
    mask = np.zeros((round(np.ptp(every.imag)) + 200, round(np.ptp(every.real)) + 200), np.uint8)
    for section, axis in zip(sections, axes, strict=True):
        normal = 1j * np.exp(1j * np.angle(np.gradient(axis))) * CELLS_PER_MM
        left, right = axis - corner + normal * section.sides[0], axis - corner - normal * section.sides[1]
        for run in np.split(np.arange(len(axis)), np.flatnonzero(np.diff(section.values)) + 1):
            if value := int(section.values[run[0]]):
                ring = np.append(left[run], right[run[::-1]])
                cv2.fillPoly(mask, [np.column_stack([ring.real, ring.imag]).round().astype(np.int32)], value)
    return mask


def result_of(sections, degrees=0):
    mask = mask_of(sections, degrees)
    certain = (255 * perfect_probabilities(np.array([0, 1, 1, 3, 4, 5]))).astype(np.uint8)
    examination = replace(examination_of(np.zeros(0), mask > 0), probabilities=certain.take(mask, axis=0))
    return interpret(examination, Settings())


def trial(seed):
    """The result of a drawn slide, and whether it has the number of cores and each one's length to within 5%."""
    random = np.random.default_rng(seed)
    sections, cores = LAYOUTS[seed % len(LAYOUTS)](random)
    result = result_of(sections, random.uniform(0, 360))
    found, drawn = sorted(each.length_mm for each in result.counted_cores), sorted(each.length for each in cores)
    return result, len(found) == len(drawn) and np.allclose(found, drawn, rtol=0.05, atol=0)
