"""The Learner for frozen features. One fit counts as one epoch."""

import functools
import io
import time
from dataclasses import replace

import numpy as np
import torch

from trainables import cache
from trainables.chunks import CachedOutputs
from trainables.data.dataset import Shape
from trainables.data.groups import groups_of
from trainables.features.heads import fit_head
from trainables.features.network import MOST_CENTRES, Backbone, Frozen, unfitted_head
from trainables.features.recrops import find_recrops
from trainables.jobs import Link, ProbeResult, TrainJob, TrainResult
from trainables.learner import Learner
from trainables.models.catalogue import FeatureOptions
from trainables.models.classifier import Classifier, channels_last, count_parameters
from trainables.training.device import pick_device

_FORMAT = 3  # of cached features
_HEAD_BATCH = 256
# Rough costs of fitting, for the forecast.
_LINEAR_SECONDS = 1e-7  # per image, feature and class
_KERNEL_SECONDS = 3e-11  # per image, centre, and feature or centre


@functools.lru_cache(maxsize=2)
def _backbone(options: FeatureOptions, shape: Shape, weights: str) -> Classifier:
    """Kept between trials. `options` are without those of the head."""
    network = Backbone(options, shape, {"weights": cache.path(weights)})
    return channels_last(Classifier(network, shape.channels).to(pick_device().where)).eval()


def _features_of(backbone: Classifier, pixels: torch.Tensor) -> dict[str, torch.Tensor]:
    features = backbone.network(backbone.prepare(pixels), with_earlier=True)
    return {layer: each.float() for layer, each in features.items()}


def _checkpoint(head: torch.nn.Module) -> bytes:
    buffer = io.BytesIO()
    torch.save(head.state_dict(), buffer)
    return buffer.getvalue()


class FeatureLearner(Learner):
    def __init__(self, job: TrainJob, link: Link) -> None:
        super().__init__(job, link)
        assert isinstance(job.model, FeatureOptions)
        self.options = options = job.model
        layer = "multi" if options.layer == "multi" else "penultimate"  # which brings the logits
        body = FeatureOptions(
            name=options.name, backbone=options.backbone, input_size=options.input_size, layer=layer
        )
        self.backbone = _backbone(body, self.dataset.shape, job.assets["weights"])
        self.extractor = CachedOutputs(
            activity=f"extracting features with {options.title}",
            key=(_FORMAT, job.assets["weights"], self.backbone.preprocessing, layer),
            network=functools.partial(_features_of, self.backbone),
            dataset=self.dataset,
            device=self.device,
            exact=False,
        )
        self.development = job.development
        self.head = unfitted_head(options)
        if job.checkpoint is not None:
            self.head.load_state_dict(
                torch.load(io.BytesIO(job.checkpoint), "cpu", weights_only=True)
            )
            self.head.to(self.device.where)

    @functools.cached_property
    def features(self) -> np.ndarray:
        """The features of `development`, the training and validation rows together."""
        return self._extract(self.development, self.options.layer)

    def fit(self) -> TrainResult:
        job = self.job
        self._features(job.train[:1])  # extracting is no part of the fit's time
        started = time.perf_counter()
        self.fit_head()
        fitted = sum(buffer.numel() for buffer in self.head.buffers())
        result = self.fitted_in_one_go(started, count_parameters(self.classifier()) + fitted)
        return replace(result, checkpoint=_checkpoint(self.head) if job.keep_weights else None)

    def fit_head(self) -> None:
        rows, dataset = self.job.train, self.dataset
        images = self._features(rows), dataset.labels[rows], groups_of(dataset)[rows]
        head = fit_head(self.options, *images, len(dataset.classes), self.link.heartbeat)
        self.head = head.to(self.device.where)

    @torch.no_grad()
    def logits(self, rows: np.ndarray) -> np.ndarray:
        batches = torch.from_numpy(self._features(rows)).to(self.device.where).split(_HEAD_BATCH)
        return torch.cat([self.head(batch) for batch in batches]).cpu().numpy()

    def recrops(self, rows: np.ndarray) -> np.ndarray:
        """The last layer alone would take two photos of one kind of scene for crops of one."""
        return find_recrops(self._extract(self.development, "multi"), self._extract(rows, "multi"))

    def classifier(self) -> Classifier:
        backbone = self.backbone.network
        assert isinstance(backbone, Backbone)
        network = Frozen(backbone, self.options.layer, self.head)
        return Classifier(network, self.dataset.shape.channels).to(self.device.where).eval()

    def pace(self) -> ProbeResult:
        extractor, images = self.extractor, len(self.job.train)
        width = extractor.compute(self.development[:1])[self.options.layer].shape[1]
        fitting = _LINEAR_SECONDS * images * width * len(self.dataset.classes)
        if self.options.classifier == "kernel":
            centres = min(images, MOST_CENTRES)
            fitting = _KERNEL_SECONDS * images * centres * (width + 2 * centres)
        return replace(extractor.pace(self.development), epoch_seconds=fitting)

    def _features(self, rows: np.ndarray) -> np.ndarray:
        if np.isin(rows, self.development).all():
            return self.features[np.searchsorted(self.development, rows)]
        return self._extract(rows, self.options.layer)

    def _extract(self, rows: np.ndarray, layer: str) -> np.ndarray:
        # Test images get float32, as in the stored model. The others get the faster precision.
        extractor = replace(self.extractor, exact=rows is not self.development)
        folders = extractor.folders(rows, self.link)
        return np.concatenate([np.load(folder / f"{layer}.npy") for folder in folders])
