import os

import pytest

from trainables.environment import environment


def test_only_the_variables_that_were_set_are_restored_even_after_an_error(monkeypatch):
    monkeypatch.setenv("SWEEP_OLD", "old")
    monkeypatch.setenv("SWEEP_OTHER", "old")
    with pytest.raises(KeyError), environment({"SWEEP_OLD": "new", "SWEEP_ADDED": "new"}):
        assert os.environ["SWEEP_OLD"] == os.environ["SWEEP_ADDED"] == "new"
        os.environ["SWEEP_OTHER"] = "new"
        raise KeyError
    assert (os.environ["SWEEP_OLD"], os.environ["SWEEP_OTHER"]) == ("old", "new")
    assert "SWEEP_ADDED" not in os.environ
