"""DV-MHNet under cameras that it has not seen, and the networks of runs that an earlier release stored."""

import zlib
from dataclasses import asdict

import numpy as np
import pytest
import torch

from smarthome.data_manifests import LAYOUTS
from smarthome.models.dv_mhnet import DistanceVectors
from smarthome.models.view_adaptation import rotation
from smarthome.training.bodies import body_of
from smarthome.training.zoo import MODELS
from smarthome.training.zoo.recipes import with_overrides
from smarthome.training.zoo.spec import BuildContext

CONTEXT = BuildContext(3, {"skeletons": {"layout": "kinect20", "persons": 1, "axes": 3}})
RECIPES = MODELS["dv-mhnet"].recipes


def with_fixed_weights(network):
    """Every weight depends on its name alone, and none is zero, so that the view module really turns the body."""
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            values = np.random.default_rng(zlib.crc32(name.encode())).normal(0, 0.3, parameter.shape)
            parameter.copy_(torch.from_numpy(values))
    return network.eval()


def small_network(name, **changes):
    recipe = with_overrides(RECIPES[name], {"widths": "8,16", "view_hidden": 8, **changes})
    return with_fixed_weights(MODELS["dv-mhnet"].build(recipe, CONTEXT))


def two_clips():
    joints = torch.from_numpy(np.random.default_rng(0).normal(0, 0.3, (2, 1, 8, 20, 3))).float()
    return joints, torch.ones(joints.shape[:-1]), torch.ones(2, 1, dtype=torch.bool)


@pytest.mark.parametrize("name", RECIPES)
def test_a_view_module_that_is_not_told_the_height_cannot_tell_a_raised_view_from_a_high_camera(name):
    view, (joints, _, present) = small_network(name, tell_height=False).view, two_clips()
    height = torch.full((2,), np.radians(30))
    from_above = view.viewpoint(joints, present, height)[0]
    torch.testing.assert_close(view(joints, present, height), view(from_above, present, torch.zeros(2)))


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(
    ("changes", "trained", "tested"),
    [({}, [0, 10, 20, 30], [0, 10, 20, 30]), ({"max_height": 60, "tell_height": False}, [*range(0, 61, 10)], [0])],
)
def test_the_heights_that_training_and_testing_see(name, changes, trained, tested):
    network, heights = small_network(name, **changes), []
    network.view.register_forward_pre_hook(lambda _, arguments: heights.append(arguments[2].rad2deg().round()))
    network(*two_clips())
    assert [each.tolist() for each in heights] == [[height, height] for height in tested]

    torch.manual_seed(0)
    network.train()(*(tensor.repeat_interleave(40, 0) for tensor in two_clips()))
    assert heights[-1].unique().tolist() == trained


def test_directions_along_the_bodys_axes_are_the_same_from_every_camera():
    network, (joints, confidence, present) = small_network("small", body_axes=True), two_clips()
    network.view, given = None, []
    network.encoder.register_forward_pre_hook(lambda _, arguments: given.append(arguments[0]))
    network(joints, confidence, present)
    network(joints @ rotation(torch.tensor([0.7, -2, 0.3])) + torch.tensor([1, 0, 2]), confidence, present)
    here, there = (features[..., :-8] for features in given)  # the rest are motion, position and confidence
    torch.testing.assert_close(here, there, rtol=0, atol=1e-3)


def test_distance_vectors_of_a_case_worked_out_by_hand():
    """Someone stands side-on, with their right side away from the camera. The head rises, and the pelvis jitters."""
    layout = LAYOUTS["kinect20"]
    pelvis, neck, head, right_hip = map(layout.joints.index, ("pelvis", "neck", "head", "right_hip"))
    joints = torch.zeros(1, 2, 20, 3)
    joints[0, :, neck, 1], joints[0, :, right_hip, 2] = 1, 0.5
    joints[0, 0, head], joints[0, 1, head] = torch.tensor([0, 4, 3]), torch.tensor([0, 4.5, 3])
    joints[0, 1, pelvis, 0] = 0.005
    by_body, by_camera = (
        DistanceVectors(body_of(layout), body_axes=axes, unit_motion=not axes)(joints)[0, 0].reshape(20, 21, 4)
        for axes in (True, False)
    )
    np.testing.assert_allclose(by_body[pelvis, [pelvis, head]], [[0, 0, 0, 0], [5, 0.6, 0.8, 0]], atol=2e-3)
    np.testing.assert_allclose(by_camera[pelvis, head], [5, 0, 0.8, 0.6], atol=2e-3)
    np.testing.assert_allclose(by_body[[pelvis, head], -1], [[0.005, 0.005, 0, 0], [0.5, 0, 0.5, 0]], atol=2e-3)
    np.testing.assert_allclose(by_camera[[pelvis, head], -1], [[0.005, 1, 0, 0], [0.5, 0, 1, 0]], atol=2e-2)


def test_the_encoder_is_given_the_same_geometry_in_mixed_precision():
    network, given = small_network("small"), []
    network.encoder.register_forward_pre_hook(lambda _, arguments: given.append(arguments[0]))
    for is_mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            network(*two_clips())
    assert len(given) == 2 * len(network.view.heights)
    torch.testing.assert_close(given[: len(given) // 2], given[len(given) // 2 :])


@pytest.mark.parametrize(
    ("model", "sizes", "expected"),
    [
        ("dv-mhnet", {"widths": [8, 16]}, [0.198692, 0.593167, 0.208141]),
        ("va-lstm", {"hidden": 8}, [0.366154, 0.348298, 0.285547]),
    ],
)
def test_a_recipe_that_was_stored_without_the_newer_fields_gives_the_scores_that_it_gave(model, sizes, expected):
    """The expected probabilities are those of the last release without these fields."""
    spec = MODELS[model]
    stored = asdict(spec.recipes["small"]) | sizes | {"view": "multi", "view_hidden": 8, "max_height": 30}
    newer = ("view_gain", "tell_height", "body_axes", "unit_motion")
    stored = {key: value for key, value in stored.items() if key not in newer}
    network = with_fixed_weights(spec.build(spec.stored_recipe(stored), CONTEXT))
    np.testing.assert_allclose(network(*two_clips()).softmax(-1)[0].detach(), expected, atol=1e-5)
