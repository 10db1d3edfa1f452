"""A model whose training a test can hold up, through files in the home of its host."""

from pathlib import Path

from tests.studies import write_study

_MODEL = """
import time
import traceback
from pathlib import Path

from torch import nn

from gate_settings import STEPS_BEFORE_THE_GATE

steps = 0


class Gate(nn.Module):
    def forward(self, images):
        global steps
        probing = any(frame.name == "pace" for frame in traceback.extract_stack())
        steps += self.training and not probing
        if steps > STEPS_BEFORE_THE_GATE and not (Path.home() / "open").exists():
            (Path.home() / "waiting").touch()
            while not (Path.home() / "open").exists():
                time.sleep(0.2)
        return images


def build(channels, classes, size, gated=True):
    head = nn.Linear(channels * size[0] * size[1], classes)
    return nn.Sequential(Gate() if gated else nn.Identity(), nn.Flatten(), head)
"""


def write_gated_study(name, folder: Path, **layer):
    (folder / "gated_model.py").write_text(_MODEL)
    (folder / "gate_settings.py").write_text("STEPS_BEFORE_THE_GATE = 3\n")
    write_study(name, folder, model={"name": "gated_model.py:build"}, **layer)
    return f"{name}.yaml"


def is_waiting(host):
    return (host.home / "waiting").exists()


def open_gate(host):
    (host.home / "open").touch()


def close_gate(host):
    for name in ("open", "waiting"):
        (host.home / name).unlink(missing_ok=True)
