"""Loading the images that a finished sweep ran on."""

from pathlib import Path

from orchestrator.tracking.stored import StoredSweep
from trainables.data.dataset import Dataset
from trainables.data.loading import Fit, load_dataset
from trainables.data.source import Progress
from trainables.inference.predictor import Card
from trainables.models.catalogue import parse_options


def sweep_data(sweep: StoredSweep, card: Card, moved: Path | None, progress: Progress) -> Dataset:
    """The sweep's images, decoded as during its run. `moved` is their new path, if any."""
    spec = sweep.summary.study.data
    if spec.path is not None:
        spec = spec.model_copy(update={"path": str(moved or spec.path)})
    # Try the run's own arguments first, which hit the cache. If the data has changed so that they
    # give another size, channels or white level, decode again with the winner's.
    dataset = load_dataset(spec, progress, Fit(largest=parse_options(card.model).largest_side))
    if Fit(dataset.shape.size, dataset.shape.channels, dataset.white) == card.fit:
        return dataset
    return load_dataset(spec, progress, card.fit)
