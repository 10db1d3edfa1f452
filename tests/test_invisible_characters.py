"""Text pasted from a web page or a chat brings characters that no editor shows."""

import pytest

from orchestrator.study.loading import Loader
from trainables.errors import InputError

STUDY = "data:\n  name: digits\n  folds: 3\nmodel: {name: mlp}\ntrain:\n  optimizer: sgd\n"


@pytest.mark.parametrize(
    ("clean", "pasted", "named"),
    [
        ("  ", "\xa0\xa0", "U+00A0 (no-break space)"),
        ("  folds", "\xa0\xa0folds", "U+00A0"),
        ("folds: ", "folds:\xa0", "U+00A0"),
        ("model: ", "model:\xa0", "U+00A0"),
        ("folds", "folds\u200b", "U+200B (zero width space)"),
        ("3", "\u200b3", "U+200B"),
        ("digits", "digits\u200e", "U+200E"),
        ("mlp", "mlp\u2060", "U+2060"),
        ("sgd", "sgd\u200b", "U+200B"),
        ("model", "\ufeffmodel", "U+FEFF"),
        ("3", "3\x1a", "U+001A"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_character_is_named(tmp_path, clean, pasted, named, encoding):
    (file := tmp_path / "a.yaml").write_text(STUDY.replace(clean, pasted), encoding=encoding)
    with pytest.raises(InputError) as caught:
        Loader().load(file)
    assert named in str(caught.value)


def test_a_harmless_one_is_not_blamed(tmp_path):
    (file := tmp_path / "a.yaml").write_text(f"description: 5\xa0mm\n{STUDY}", encoding="utf-8")
    assert Loader().load(file)[0].study.description == "5\xa0mm"
    file.write_text(f"description: 5\xa0mm\n{STUDY}search: [", encoding="utf-8")
    with pytest.raises(InputError) as caught:
        Loader().load(file)
    assert "invisible" not in str(caught.value)
