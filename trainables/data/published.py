"""The published data sets that `data.name` can ask for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Published:
    reader: str  # `module:function`, called with the data folder; returns a Source
    mirrorable: bool = True


PUBLISHED = {
    "digits": Published("trainables.data.digits:digits", mirrorable=False),
    "cifar10": Published("trainables.data.cifar:cifar10"),
    "mnist": Published("trainables.data.mnist:mnist", mirrorable=False),
    "fashion-mnist": Published("trainables.data.mnist:fashion_mnist"),
}
