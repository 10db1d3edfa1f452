"""Kill a sweep's driver and workers at random, and check that nothing is lost or repeated.

python -m benchmarks.soak [SEED]
"""

import json
import random
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from benchmarks.common import SWEEP, scratch, timed
from orchestrator import api
from orchestrator.state.workspace import Workspace
from orchestrator.study.files import dump_yaml
from tests import inline
from tests.processes import events, wait_for
from tests.records import check_records

KILLS, CANDIDATES = 25, 80
# The sleep stretches the sweep over the kills, and changes no result.
MODEL = """
import os, time, torch

class Net(torch.nn.Sequential):
    def forward(self, images):
        time.sleep(0.1 * self.training * ("SOAK" in os.environ))
        return super().forward(images)

def build(channels, classes, size):
    layers = torch.nn.Conv2d(channels, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout(0.2)
    return Net(*layers, torch.nn.Flatten(), torch.nn.LazyLinear(classes))
"""
STUDY = {
    "data": {"name": "digits", "limit": 400},
    "model": {"name": "net.py:build"},
    "train": {"epochs": 9, "batch_size": 64, "lr": {"low": 1e-3, "high": 0.1, "log": True}},
    "search": {"candidates": CANDIDATES},
}


def workers(driver: psutil.Popen) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [each for each in driver.children(True) if "SlotWorker" in "".join(each.cmdline())]
    return []


def trained_beyond(epochs: int) -> bool:
    time.sleep(0.2)
    return len(events(Workspace.default(), "epoch", "soak")) > epochs


def harass(command: list, chance: random.Random) -> None:
    driver = None
    for kill in range(KILLS):
        driver = driver or psutil.Popen(["env", "SOAK=1", *command], stderr=subprocess.DEVNULL)
        if chance.random() < 0.15:
            time.sleep(chance.uniform(0, 8))  # perhaps in the middle of starting
        else:
            wait_for(partial(trained_beyond, len(events(Workspace.default(), "epoch", "soak"))))
            time.sleep(chance.uniform(0, 2))
        assert driver.poll() is None, f"the sweep ended after {kill} kills"
        if chance.random() < 0.7 and (alive := workers(driver)):
            chance.choice(alive).kill()
            print("killed a worker", flush=True)
        else:
            driver.kill()
            driver.wait()
            driver = None
            print("killed the driver", flush=True)
    if driver is not None:
        driver.kill()
        driver.wait()


if __name__ == "__main__":
    with scratch() as folder:
        (folder / "net.py").write_text(MODEL)
        (study := folder / "soak.yaml").write_text(dump_yaml(STUDY))
        command = [*SWEEP, "run", str(study), "--slots", "2", "--json"]
        harass(command, random.Random(int(sys.argv[1]) if sys.argv[1:] else 0))
        under_fire = len(events(Workspace.default(), "result", "soak"))
        candidates = json.loads(timed(command)[1])["sweeps"][0]["candidates"]
        results = events(Workspace.default(), "result", "soak")

        assert len(candidates) == CANDIDATES
        assert not [candidate["reason"] for candidate in candidates if candidate["reason"]]
        assert len({(r["number"], r["fold"], r["epochs"]) for r in results}) == len(results)
        check_records(Workspace.default(), "soak")
        inline.install(pytest.MonkeyPatch())
        for each in (finished := [candidate for candidate in candidates if candidate["folds"]]):
            (alone,) = api.run(study, name=str(each["number"]), overrides=each["params"]).sweeps
            assert alone.candidates[0].folds[: len(each["folds"])] == each["folds"]
    print(
        f"Survived {KILLS} kills during {under_fire} of {len(results)} trials. All "
        f"{sum(len(each['folds']) for each in finished)} fold scores equal undisturbed training."
    )
