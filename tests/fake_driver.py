"""An NVIDIA driver that lists made-up GPUs, and scripted results of the self-check."""

import json
import os
from types import SimpleNamespace

import pynvml

from trainables.devices.check import Check, Run

GOOD = Check(
    device="NVIDIA H100, bfloat16",
    eager=Run([2.0, 1.5], 40_000),
    graphed=Run([2.0, 1.5], 120_000),
    rates={1: 80_000, 2: 110_000, 3: 112_000, 4: 111_000},
)
_H100 = {"name": "NVIDIA H100", "capability": (9, 0), "gib": 80, "load": 0, "mode": 0}


def install(assign, cards, driver="580.65", cuda=13000):
    """`assign` is `setattr` or monkeypatch's. Each card says how it differs from an idle H100."""
    cards = [_H100 | {"uuid": f"GPU-{number}a-bc"} | card for number, card in enumerate(cards)]

    def handle(number):
        if cards[number].get("lost"):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return cards[number]

    answers = {
        "Init": lambda: None,
        "SystemGetDriverVersion": lambda: driver,
        "SystemGetCudaDriverVersion": lambda: cuda,
        "DeviceGetCount": lambda: len(cards),
        "DeviceGetHandleByIndex": handle,
        "DeviceGetUUID": lambda card: card["uuid"],
        "DeviceGetName": lambda card: card["name"],
        "DeviceGetCudaComputeCapability": lambda card: card["capability"],
        "DeviceGetComputeMode": lambda card: card["mode"],
        "DeviceGetMemoryInfo": lambda card: SimpleNamespace(total=card["gib"] * 2**30),
        "DeviceGetUtilizationRates": lambda card: SimpleNamespace(gpu=card["load"]),
    }
    for name, answer in answers.items():
        assign(pynvml, f"nvml{name}", answer)


def install_with_a_passed_check():
    """For the `sitecustomize` of a node's workers, with its cards in SWEEP_TEST_CARDS."""
    from trainables.devices import check

    install(setattr, json.loads(os.environ["SWEEP_TEST_CARDS"]))
    check.measure = lambda counts, environment: GOOD
