"""The batched augmentations, against torchvision's functions on one image at a time."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as vision

from tests.test_training import CPU, EVERY_AUGMENTATION
from trainables.training import colour, geometry, trivial_augment
from trainables.training.augment import augment_images
from trainables.training.mixing import draw_patches, mix_images
from trainables.training.objective import Objective
from trainables.training.recipe import Recipe

SMOOTH = {"interpolation": InterpolationMode.BILINEAR}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def noise(count, height=36, width=44, channels=3):
    return torch.randint(20, 230, (count, height, width, channels), dtype=torch.uint8)


def augmented(pixels, **recipe):
    mirrored = torch.zeros(len(pixels), dtype=torch.bool)
    return augment_images(Recipe(**{"crop": 0} | recipe), pixels, mirrored)


def assert_matches(ours, pixels, amounts, theirs):
    """torchvision rounds down where ours rounds to the nearest level."""
    expected = [
        theirs(image.permute(2, 0, 1), amount).permute(1, 2, 0)
        for image, amount in zip(pixels, amounts.tolist(), strict=True)
    ]
    torch.testing.assert_close(ours.int(), torch.stack(expected).int(), atol=1, rtol=0)


def affine(image, translate=(0, 0), slopes=(0, 0)):
    degrees = [math.degrees(math.atan(0.99 * slope)) for slope in slopes]
    return vision.affine(image, 0, list(translate), 1, degrees, **SMOOTH)


TORCHVISIONS = {
    "identity": lambda image, s: image,
    "shear_x": lambda image, s: affine(image, slopes=(s, 0)),
    "shear_y": lambda image, s: affine(image, slopes=(0, s)),
    "translate_x": lambda image, s: affine(image, (int(32 * s), 0)),
    "translate_y": lambda image, s: affine(image, (0, int(32 * s))),
    "rotate": lambda image, s: vision.rotate(image, 135 * s, **SMOOTH),
    "brightness": lambda image, s: vision.adjust_brightness(image, 1 + 0.99 * s),
    "saturation": lambda image, s: 255 * vision.adjust_saturation(image / 255, 1 + 0.99 * s),
    "contrast": lambda image, s: 255 * vision.adjust_contrast(image / 255, 1 + 0.99 * s),
    "sharpness": lambda image, s: vision.adjust_sharpness(image, 1 + 0.99 * s),
    "posterize": lambda image, s: vision.posterize(image, 8 - round(6 * abs(s))),
    "solarize": lambda image, s: vision.solarize(image, 255 * (1 - abs(s))),
    "autocontrast": lambda image, s: vision.autocontrast(image),
    "equalize": lambda image, s: vision.equalize(image),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", TORCHVISIONS)
def test_each_operation_gives_each_image_torchvisions_result(name, channels):
    pixels, strengths = noise(5, channels=channels), torch.tensor([-1, -0.37, 0, 0.55, 1])
    before = pixels.clone()
    ours = trivial_augment.operations(reflect=False)[name](pixels, strengths)
    assert_matches(ours, before, strengths, TORCHVISIONS[name])
    assert pixels.equal(before)


@pytest.mark.parametrize("channels", [1, 3])
def test_hue_matches_torchvisions(channels):
    pixels, turns = noise(5, channels=channels), torch.tensor([-0.5, -0.1, 0, 0.23, 0.5])
    pixels[:, 0] = 77  # grey has no hue
    assert_matches(colour.hue(pixels, turns), pixels, turns, vision.adjust_hue)


@pytest.mark.parametrize("count", [1, 5, 30])
def test_trivial_augment_gives_each_image_one_operation_with_equal_chances(monkeypatch, count):
    marks = {n: lambda pixels, _, n=n: pixels + torch.tensor([0, n]).byte() for n in range(14)}
    monkeypatch.setattr(trivial_augment, "operations", lambda reflect: marks)
    pixels = torch.tensor([[[[n, 0]]] for n in range(count)], dtype=torch.uint8)
    results = torch.stack([augmented(pixels, trivial_augment=True) for _ in range(700)])
    assert (results[..., 0] == pixels[..., 0]).all()
    for image in (0, -1):
        times = results[:, image, 0, 0, 1].bincount(minlength=14)
        assert 25 < times.min() <= times.max() < 80


def test_quarter_turns_are_exact():
    image = noise(1, 9, 9)
    turned = augmented(image.expand(60, -1, -1, -1), quarter_turns=True)
    expected = {image[0].rot90(k).numpy().tobytes() for k in range(4)}
    assert {each.numpy().tobytes() for each in turned} == expected


def test_rotation_spans_its_angles():
    pixels = torch.zeros(300, 41, 41, 1, dtype=torch.uint8)
    pixels[:, 20, 35] = 255
    places = augmented(pixels, rotation=30).flatten(1).argmax(1)
    degrees = torch.atan2(places // 41 - 20, places % 41 - 20).rad2deg()
    assert (degrees.min(), degrees.max()) == pytest.approx((-30, 30), abs=3)


def test_a_box_is_enlarged_as_torchvision_does():
    pixels = noise(1, 32, 40)
    box = torch.tensor([[[0.5, 0, -0.25], [0, 0.5, 0.25]]])
    ours = geometry.warp(pixels, box, reflect=True)[0].permute(2, 0, 1)
    theirs = vision.resized_crop(pixels[0].permute(2, 0, 1), 12, 5, 16, 20, [32, 40])
    # On the rim, ours still sees the pixels around the box.
    assert (ours.int() - theirs)[:, 1:-1, 1:-1].abs().max() <= 1


def test_random_boxes_lie_inside_and_span_their_areas_and_shapes():
    boxes = geometry.with_random_crops(geometry.identity(noise(3000, 1, 1)), 0.3)
    sides, centres = boxes.diagonal(dim1=1, dim2=2), boxes[:, :, 2]
    areas, ratios = sides.prod(1), sides[:, 0] / sides[:, 1]
    assert (centres.abs() + sides).max() <= 1 + 1e-6 and centres.min() < -0.4 < 0.4 < centres.max()
    assert (areas.min(), areas.mean(), areas.max()) == pytest.approx((0.3, 0.65, 1), abs=0.01)
    assert (ratios.min(), ratios.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)
    white = torch.full((200, 8, 8, 1), 255, dtype=torch.uint8)
    assert augmented(white, resized_crop=0.3, padding="zeros").equal(white)


@pytest.mark.parametrize("channels", [1, 3])
def test_colour_jitter_spans_its_range(channels):
    grey = torch.full((500, 2, 2, channels), 100, dtype=torch.uint8)
    jittered = augmented(grey, colour_jitter=0.4, hue_jitter=0.2)
    assert (jittered.min(), jittered.max()) == (60, 140)


@pytest.mark.parametrize("mixup", [0, 1])
def test_each_images_share_is_how_much_of_it_is_left(mixup):
    recipe = Recipe(cutmix=1, mixup=mixup)
    pixels = torch.zeros(400, 10, 14, 3, dtype=torch.uint8)
    pixels[::2] = 1
    patches = torch.from_numpy(draw_patches(recipe, np.random.default_rng(0), (400,)))
    mixed, shares = mix_images(recipe, pixels, torch.tensor(0.7), patches)
    left = 1 - (mixed.float() - pixels).abs().mean((1, 2, 3))
    torch.testing.assert_close(left, shares[:, 0])
    assert len(shares.unique()) > 20 and shares.min() < 0.3
    blended = (mixed.float().frac() > 0).flatten(1).any(1)
    assert blended.float().mean() == pytest.approx(mixup / 2, abs=0.07)


@pytest.mark.parametrize("several", [False, True])
def test_cutmix_blends_each_images_two_weighted_losses(several):
    logits, shares = torch.randn(6, 3), torch.rand(6, 1)
    labels = torch.randint(-1, 2, (6, 3)) if several else torch.tensor([0, 0, 0, 1, 1, 2])
    recipe = Recipe(cutmix=1, class_weights="balanced", label_smoothing=0)
    objective = Objective(recipe, labels.numpy(), 3, CPU)

    def losses(labels):
        if not several:
            return functional.cross_entropy(logits, labels, objective.weights, reduction="none")[
                :, None
            ]
        weights = objective.weights.gather(0, labels.clamp(0)) * (labels >= 0)
        entropy = functional.binary_cross_entropy_with_logits
        return entropy(logits, labels.float(), weights, reduction="none")

    expected = shares * losses(labels) + (1 - shares) * losses(labels.roll(1, 0))
    torch.testing.assert_close(objective(logits, labels, shares), expected.mean())


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 2, 7, 3), (15, 9, 4, 1)])
def test_everything_at_once_keeps_any_shape(shape):
    pixels = noise(*shape)
    result = augmented(pixels, **EVERY_AUGMENTATION)
    assert (result.shape, result.dtype) == (pixels.shape, torch.uint8)


def test_a_recipe_knows_whether_it_alters_pixels():
    assert Recipe().alters_pixels
    assert not Recipe(crop=0, flip=True, tta=True, ema_decay=0.9, layer_decay=0.5).alters_pixels
    for key, value in (EVERY_AUGMENTATION | {"augment": "own.py:blur"}).items():
        assert Recipe(**{"crop": 0, key: value}).alters_pixels, key
