"""The standard data sets that `data.name` can ask for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StandardData:
    reader: str  # `module:function`, called with the data folder; returns a Source
    images: int  # in the whole of it
    mirrorable: bool = True


STANDARD = {
    "digits": StandardData("trainables.data.digits:digits", 1797, mirrorable=False),
    "cifar10": StandardData("trainables.data.cifar:cifar10", 60_000),
    "cifar100": StandardData("trainables.data.cifar:cifar100", 60_000),
    "mnist": StandardData("trainables.data.mnist:mnist", 70_000, mirrorable=False),
    "fashion-mnist": StandardData("trainables.data.mnist:fashion_mnist", 70_000),
    "svhn": StandardData("trainables.data.svhn:svhn", 99_289, mirrorable=False),
    "miniplaces": StandardData("trainables.data.miniplaces:miniplaces", 110_000),
    "voc2006": StandardData("trainables.data.voc:voc2006", 5304),
    "voc2007": StandardData("trainables.data.voc:voc2007", 9963),
    "voc2012": StandardData("trainables.data.voc:voc2012", 11_540),
}
