"""What a user's data holds, before anything is decoded in full."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trainables.data.image_io import Size, read_headers
from trainables.data.loading import natural_size
from trainables.data.source import Listing, Part
from trainables.data.spec import MAX_SIZE

_SHOWN_CLASSES = 20


@dataclass
class Findings:
    layout: str
    images: int
    counts: dict[str, int]  # by class
    parts: dict[Part, int]
    sizes: Counter[Size]
    groups: int  # that have a name
    units: int  # what a split keeps together: a group, an image with its copies, or a lone image
    multilabel: bool
    notes: list[str]
    problems: list[str] = field(default_factory=list)

    @property
    def side(self) -> int:
        """The side length of a square with a typical image's area."""
        return math.isqrt(math.prod(natural_size(list(self.sizes.elements()), MAX_SIZE)))

    @property
    def imbalance(self) -> float:
        return max(self.counts.values()) / max(min(self.counts.values()), 1)

    def facts(self) -> dict[str, Any]:
        """For JSON."""
        return {
            "images": self.images,
            "classes": list(self.counts),
            "groups": self.units,
            "multilabel": self.multilabel,
            "layout": self.layout,
            "notes": self.notes,
            "problems": self.problems,
        }

    def __str__(self) -> str:
        counts = Counter(self.counts).most_common()
        shown = [f"{name} {count:,}" for name, count in counts]
        if len(shown) > _SHOWN_CLASSES:
            shown[_SHOWN_CLASSES - 5 : -5] = ["…"]
        kind = "labels, several to an image" if self.multilabel else "classes"
        lines = [
            f"Layout: {self.layout}",
            f"{self.images:,} images of {len(counts)} {kind}: {', '.join(shown)}",
            f"Imbalance: the largest class has {self.imbalance:.1f} times the smallest's images",
        ]
        if self.sizes:
            ends = min(self.sizes, key=np.prod), max(self.sizes, key=np.prod)
            lines.append("Sizes: " + " to ".join(dict.fromkeys(f"{w}×{h}" for h, w in ends)))
        if len(self.parts) > 1:
            parts = (f"{part.name.lower()} {count:,}" for part, count in self.parts.items())
            lines.append(f"Its own split: {', '.join(parts)}")
        if self.groups:
            lines.append(f"Groups: {self.groups:,}, each kept on one side of every split")
        lines += [f"Note: {note}" for note in self.notes]
        return "\n".join(
            lines + ([f"Problem: {p}" for p in self.problems] or ["No problems found"])
        )


def inspect(listing: Listing, layout: str) -> Findings:
    """Summarise a listing. `units` counts duplicates separately, as only decoding finds them."""
    labels, images = listing.labels, listing.images
    if isinstance(images, np.ndarray):
        sizes = Counter({(images.shape[1], images.shape[2]): len(images)})
    else:
        sizes = Counter(each.size for each in read_headers(images))
    counts = (labels == 1).sum(0) if labels.ndim == 2 else np.bincount(labels)
    parts = Counter(() if listing.parts is None else listing.parts.tolist())
    groups = Counter(listing.groups or [""] * len(labels))
    lone = groups.pop("", 0)
    return Findings(
        layout=layout,
        images=len(labels),
        counts=dict(zip(listing.classes, counts.tolist(), strict=False)),
        parts={Part(part): parts[part] for part in sorted(parts)},
        sizes=sizes,
        groups=len(groups),
        units=len(groups) + lone,
        multilabel=labels.ndim == 2,
        notes=list(listing.notes),
    )
