"""Choosing the white level of 16-bit images, without being misled by a sensor's hot pixels."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

WHITE = 65535  # in a 16-bit image that uses all its bits

_GAP = 3  # an outlier is more than this many times as bright as all the rest
_RARE = 0.05  # share of the images in which outliers still count as rare


class Peak(NamedTuple):
    """An image's brightest values. Outliers are a few lone pixels or lines far above the rest."""

    brightest: int
    ordinary: int  # the brightest pixel that is no outlier
    saturated: bool = False  # whether all outliers are at the maximum of the bit depth
    place: int = -1  # of the first outlier, counting pixels row by row


def white_for(brightest: float) -> int:
    """The maximum of the least bit depth that fits: 16-bit files often hold 8 to 14 bits."""
    return next((2**bits - 1 for bits in (8, 10, 12, 14) if brightest < 2**bits), WHITE)


def peak_of(values: np.ndarray) -> Peak:
    """For (height, width) or (height, width, channels) values."""
    values = values.max(2) if values.ndim == 3 else values
    brightest = int(values.max())
    ordinary = _below_gap(values, brightest)
    if ordinary == brightest or _has_spot(outliers := values > ordinary):
        return Peak(brightest, brightest)
    # Not exactly white: 12 bits shifted up to fill 16 end at 65520.
    saturated = values[outliers].min() > 0.995 * white_for(brightest)
    return Peak(brightest, ordinary, bool(saturated), int(outliers.argmax()))


def choose_white(peaks: Sequence[Peak]) -> tuple[int, int]:
    """The value that is white, and how many images have hot pixels beyond it."""
    brightest = max((peak.brightest for peak in peaks), default=WHITE)
    ordinary = max((peak.ordinary for peak in peaks), default=WHITE)
    beyond = [peak for peak in peaks if peak.brightest > white_for(ordinary)]
    if brightest > _GAP * ordinary and _are_defects(beyond, len(peaks)):
        return white_for(ordinary), len(beyond)
    return white_for(brightest), 0


def _below_gap(values: np.ndarray, brightest: int) -> int:
    """The value under the lowest wide gap among the few brightest pixels, or else `brightest`."""
    few = min(max(values.size // 100, *values.shape), values.size // 4)  # a line, or one in 100
    if brightest < 256 or np.count_nonzero(values > brightest // _GAP) > few:
        return brightest
    top = np.sort(np.partition(values.ravel(), -few - 1)[-few - 1 :]).astype(np.int64)
    gaps = np.flatnonzero(top[1:] > np.maximum(_GAP * top[:-1], 255))
    return int(top[gaps[0]]) if len(gaps) else brightest


def _has_spot(bright: np.ndarray) -> bool:
    """Whether a bright pixel has four bright neighbours, as a real spot does, unlike a defect."""
    surrounded = bright[:-2, 1:-1] & bright[2:, 1:-1] & bright[1:-1, :-2] & bright[1:-1, 2:]
    return bool((bright[1:-1, 1:-1] & surrounded).any())


def _are_defects(with_outliers: list[Peak], images: int) -> bool:
    """Whether the outliers are sensor defects, which saturate, stay in one place or are rare."""
    places = Counter(peak.place for peak in with_outliers if not peak.saturated)
    moving = sum(count for count in places.values() if count < max(2, places.total() / 10))
    return moving <= max(1, _RARE * images)
