"""A config key that a method sets itself is not taken from a suite."""

import pytest
from commands import write_suite

from harness.errors import InputError
from harness.runner.plan import make_plan
from harness.suite.file import load_suite

NETWORK = {"depth": 1, "width": 16, "heads": 2}


def plan_of(folder, config, network):
    models = {"aurora": {"weights": "random", "config": config | {"autoencoder": {"depth": 1}}}}
    return make_plan(load_suite(str(write_suite(folder, models, network=NETWORK | network, samples=4))))


@pytest.mark.parametrize(
    ("config", "network", "message"),
    [
        ({"tied_head": False}, {}, "models.aurora.config.tied_head: aurora always has tied_head: true"),
        ({"head_bias": False}, {}, "models.aurora.config.head_bias: .* remove the key"),
        ({}, {"head_bias": True}, "network.head_bias: aurora always has head_bias: false"),
    ],
)
def test_a_key_that_the_method_would_overwrite_is_refused(tmp_path, config, network, message):
    with pytest.raises(InputError, match=message):
        plan_of(tmp_path, config, network)


def test_the_shared_network_may_say_what_the_method_does_anyway(tmp_path):
    assert plan_of(tmp_path, {}, {"tied_head": True}).models["aurora"].parameters
