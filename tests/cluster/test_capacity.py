import pytest

from orchestrator.execution.capacity import find_capacity
from orchestrator.execution.scaling import ScalingPolicy
from orchestrator.execution.slots import Node, Resources
from trainables.errors import InputError

HEAD, GPU = Node(0), Node(4, 1)
CLOUD = {
    "provider": {"type": "aws"},
    "max_workers": 3,
    "head_node_type": "head",
    "available_node_types": {
        "head": {"resources": {"CPU": 0}, "max_workers": 0},
        "small": {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 3},
        "large": {"resources": {"CPU": 16, "GPU": 4}, "max_workers": 1},
    },
}


def lay_out(live, config, demand=40, **asked):
    request = Resources("auto", **asked)
    return find_capacity(live, config, request).lay_out(request, demand)


def test_both_kinds_of_limit_bound_what_an_autoscaler_can_supply():
    assert lay_out([HEAD], CLOUD, gpus=6).limit == 24
    with pytest.raises(InputError, match=r"asks for 7.*at most 6 GPU"):
        lay_out([HEAD], CLOUD, gpus=7)


def test_gpus_caps_a_sweep_and_without_it_slots_follow_the_nodes():
    assert lay_out([HEAD], CLOUD, gpus=2).count([GPU] * 3) == 8
    free = lay_out([GPU], {})
    assert [free.count([GPU] * nodes) for nodes in (0, 1, 3)] == [0, 4, 12]


def test_slots_are_shaped_for_gpus_before_any_is_up():
    assert lay_out([Node(8)], CLOUD, demand=4).per_gpu == 1  # for the large node's four
    assert lay_out([HEAD, GPU], CLOUD, demand=4).per_gpu == 4
    assert lay_out([HEAD], CLOUD, gpus=0).per_gpu == 0


def test_a_cluster_without_an_autoscaler_has_only_what_is_up():
    with pytest.raises(InputError, match="at most 0 GPU"):
        lay_out([Node(8)], {}, gpus=1)
    with pytest.raises(InputError, match=r"9 slot.*at most 8 core"):
        lay_out([Node(8)], {}, slots=9)


def test_listed_machines_that_have_not_joined_count_like_the_others():
    listed = {"provider": {"type": "local"}, "max_workers": 2}
    assert lay_out([GPU], listed, gpus=3).limit == 12
    with pytest.raises(InputError, match="2 listed machine"):
        lay_out([GPU], listed, gpus=4)


def test_limits_that_cannot_be_read_refuse_nothing():
    assert lay_out([HEAD], None, gpus=5).limit == 20
    assert lay_out([HEAD], None).count([Node(2)]) == 2


def test_idle_slots_are_given_up_and_taken_back_as_work_returns():
    policy = ScalingPolicy(idle_seconds=60)
    assert policy.wanted(16, working=2, longest_idle=1) == 16
    assert policy.wanted(16, working=2, longest_idle=1000) == 3
    assert [policy.wanted(16, working, 0) for working in (2, 3, 6, 12)] == [3, 6, 12, 16]
