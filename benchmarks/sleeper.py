"""Models for `benchmarks.overhead`, which take time or space but need no core."""

import time

import torch


class Sleeper(torch.nn.Linear):
    seconds = 0.0

    def forward(self, images):
        time.sleep(self.seconds * self.training)
        return super().forward(images.flatten(1))


def build(channels, classes, size, seconds=0.0, ballast=0):
    model = Sleeper(channels * size[0] * size[1], classes)
    model.seconds = seconds
    model.register_buffer("ballast", torch.ones(ballast // 4))  # bytes in each checkpoint
    return model
