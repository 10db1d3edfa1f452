"""The Learner for frozen features. One fit counts as one epoch."""

import functools
import io
import time

import numpy as np
import torch

from trainables import cache
from trainables.data.dataset import open_dataset
from trainables.features.extraction import Extractor
from trainables.features.heads import fit_head
from trainables.features.network import Backbone, Frozen, unfitted_head
from trainables.features.recrops import find_recrops
from trainables.jobs import Epoch, Link, ProbeResult, TrainJob, TrainResult
from trainables.learner import Learner
from trainables.models.catalogue import FeatureOptions
from trainables.models.classifier import Classifier, channels_last, count_parameters
from trainables.training.device import pick_device

_HEAD_BATCH = 256
_SVM_SECONDS = 1e-7  # a rough cost of fitting, per image, feature and class, for the forecast


@functools.lru_cache(maxsize=2)
def _extractor(images: str, weights: str, backbone: str, input_size: int | None) -> Extractor:
    dataset = open_dataset(images)
    options = FeatureOptions(name="features", backbone=backbone, input_size=input_size)
    network = Backbone(options, dataset.shape, {"weights": cache.path(weights)})
    model = channels_last(Classifier(network, dataset.shape.channels).to(pick_device().where))
    return Extractor(model, weights, dataset)


def _checkpoint(head: torch.nn.Module) -> bytes:
    buffer = io.BytesIO()
    torch.save(head.state_dict(), buffer)
    return buffer.getvalue()


class FeatureLearner(Learner):
    def __init__(self, job: TrainJob, link: Link) -> None:
        super().__init__(job, link)
        assert isinstance(job.model, FeatureOptions)
        self.options = options = job.model
        weights = job.assets["weights"]
        self.extractor = _extractor(job.images, weights, options.backbone, options.input_size)
        self.development = np.union1d(job.train, job.validation)  # the same rows for every fold
        self.head = unfitted_head(options)
        if job.checkpoint is not None:
            self.head.load_state_dict(torch.load(io.BytesIO(job.checkpoint), weights_only=True))
            self.head.to(self.device.where)

    @functools.cached_property
    def features(self) -> np.ndarray:
        """The features of `development`, the training and validation rows together."""
        return self._extract(self.development, self.options.layer)

    def fit(self) -> TrainResult:
        job = self.job
        features, labels = self._features(job.train), self.dataset.labels[job.train]
        started = time.perf_counter()
        head = fit_head(
            self.options, features, labels, len(self.dataset.classes), self.link.heartbeat
        )
        checkpoint = _checkpoint(head) if job.keep_weights else None
        self.head = head.to(self.device.where)
        logits = self.logits(job.validation) if len(job.validation) else None
        scores = {} if logits is None else self.validate(logits)
        metrics = {f"val_{name}": value for name, value in scores.items()}
        self.link.send(Epoch(1, time.perf_counter() - started, metrics))
        fitted = sum(buffer.numel() for buffer in self.head.buffers())
        return TrainResult(
            epochs=1,
            score=scores.get(job.metric, np.nan),
            loss=scores.get("loss", np.nan),
            best_epoch=1,
            done=True,
            parameters=count_parameters(self.extractor.model) + fitted,
            device=f"{self.device.name}, float32",
            logits=logits,
            checkpoint=checkpoint,
        )

    @torch.no_grad()
    def logits(self, rows: np.ndarray) -> np.ndarray:
        batches = torch.from_numpy(self._features(rows)).to(self.device.where).split(_HEAD_BATCH)
        return torch.cat([self.head(batch) for batch in batches]).cpu().numpy()

    def recrops(self, rows: np.ndarray) -> np.ndarray:
        both = (self._extract(each, "penultimate") for each in (self.development, rows))
        return find_recrops(*both)

    def classifier(self) -> Classifier:
        backbone = self.extractor.model.network
        assert isinstance(backbone, Backbone)
        network = Frozen(backbone, self.options.layer, self.head)
        return Classifier(network, self.dataset.shape.channels).to(self.device.where).eval()

    def pace(self) -> ProbeResult:
        layer = self.options.layer
        count = 4 if self.device.where.type == "cpu" else self.extractor.batch_size
        rows = self.development[:count]
        width = self.extractor.run(rows)[layer].cpu().shape[1]  # also loads the kernels
        started = time.perf_counter()
        self.extractor.run(rows)[layer].cpu()
        per_image = (time.perf_counter() - started) / len(rows)
        chunks = self.extractor.chunks(self.development)
        missing = sum(len(part) for entry, part in chunks if not cache.path(entry).exists())
        fitting = _SVM_SECONDS * len(self.job.train) * width * len(self.dataset.classes)
        return ProbeResult(fitting, 0, per_image * missing, per_image)

    def _features(self, rows: np.ndarray) -> np.ndarray:
        if np.isin(rows, self.development).all():
            return self.features[np.searchsorted(self.development, rows)]
        return self._extract(rows, self.options.layer)

    def _extract(self, rows: np.ndarray, layer: str) -> np.ndarray:
        return self.extractor.features(rows, layer, lambda: self.link.heartbeat(0))
