"""The two baselines' training loops. They share the product's model, Muon and schedule.

Stock follows the PyTorch tutorials: a DataLoader over per-image transforms, in fp32. Expert keeps
the images on the device, augments whole batches there, and uses channels_last, fused AdamW and
reduced precision where the hardware has it.
"""

import math

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

from trainables.data.dataset import Shape
from trainables.models.metenet import metenet
from trainables.training.augment import shift_and_flip
from trainables.training.device import pick_device
from trainables.training.layers import hidden_convolutions, raise_batch_norm_momentum
from trainables.training.muon import Muon
from trainables.training.schedule import rate_factors

MEAN, STD = (0.491, 0.482, 0.447), (0.247, 0.243, 0.262)


class Loop:
    tuned = False

    def __init__(self, options, recipe, images, labels, train):
        self.recipe, self.images, self.labels, self.train = recipe, images, labels, train
        self.device = pick_device()
        self.where, self.reach = self.device.where, images.shape[1] // 16
        self.steps = math.ceil(len(train) / recipe.batch_size)
        layout = torch.channels_last if self.tuned else torch.contiguous_format
        network = metenet(options, Shape(3, 10, tuple(images.shape[1:3])), {})
        self.network = network.to(self.where, memory_format=layout)
        raise_batch_norm_momentum(network, self.steps)

        hidden = hidden_convolutions(network)
        rest = [each for each in network.parameters() if each not in hidden]
        groups = [
            {"params": [each for each in rest if each.ndim > 1], "weight_decay": 0.05},
            {"params": [each for each in rest if each.ndim == 1], "weight_decay": 0},
        ]
        for_muon = {"params": list(hidden), "lr": recipe.muon_lr, "weight_decay": 0.05}
        self.optimizers = [
            torch.optim.AdamW(groups, recipe.lr, fused=self.tuned or None),
            Muon([for_muon], self.device.precision if self.tuned else torch.float32),
        ]
        self.peaks = [(g, g["lr"]) for each in self.optimizers for g in each.param_groups]
        self.loss = nn.CrossEntropyLoss(label_smoothing=recipe.label_smoothing)

    def epoch(self, number):
        self.network.train()
        factors = rate_factors(self.recipe, number, self.steps)
        for factor, (inputs, targets) in zip(factors, self.batches(self.train, True), strict=True):
            for group, peak in self.peaks:
                group["lr"] = peak * float(factor)
            self.loss(self.forward(inputs), targets).backward()
            for optimizer in self.optimizers:
                optimizer.step()
                optimizer.zero_grad()

    @torch.no_grad()
    def accuracy(self, rows):
        self.network.eval()
        right = sum((self.forward(x).argmax(1) == y).sum() for x, y in self.batches(rows, False))
        return right.item() / len(rows)


class Pictures(torch.utils.data.Dataset):
    """As torchvision's CIFAR10 does it."""

    def __init__(self, images, labels, transform):
        self.images, self.labels, self.transform = images, labels, transform

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        return self.transform(Image.fromarray(self.images[row])), self.labels[row]


class Stock(Loop):
    def forward(self, inputs):
        return self.network(inputs)

    def batches(self, rows, training):
        crop = transforms.RandomCrop(self.images.shape[1], self.reach, padding_mode="reflect")
        steps = [crop, transforms.RandomHorizontalFlip()] if training else []
        transform = transforms.Compose(
            [*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
        )
        loader = DataLoader(
            Pictures(self.images[rows], self.labels[rows], transform),
            self.recipe.batch_size,
            shuffle=training,
            num_workers=4 if self.device.cuda else 0,  # on a CPU they would take the trials' cores
            # Linux's default; a spawned worker would import torch again for every epoch.
            multiprocessing_context="fork" if self.device.cuda else None,
            pin_memory=self.device.cuda,
        )
        for inputs, targets in loader:
            yield (
                inputs.to(self.where, non_blocking=True),
                targets.to(self.where, non_blocking=True),
            )


class Expert(Loop):
    """`images` and `labels` are tensors on the device, which all folds of a worker share."""

    tuned = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.mean, self.std = (255 * torch.tensor(each, device=self.where) for each in (MEAN, STD))

    def forward(self, pixels):
        with self.device.autocast():
            return self.network(((pixels - self.mean) / self.std).permute(0, 3, 1, 2)).float()

    def batches(self, rows, training):
        order = torch.from_numpy(np.random.permutation(rows) if training else rows).to(self.where)
        for batch in order.split(self.recipe.batch_size):
            pixels = self.images[batch]
            if training:
                mirrored = torch.rand(len(batch), device=self.where) < 0.5
                pixels = shift_and_flip(pixels, mirrored, self.reach, reflect=True)
            yield pixels, self.labels[batch]


def on_device(dataset):
    return [
        torch.tensor(each, device=pick_device().where) for each in (dataset.images, dataset.labels)
    ]
