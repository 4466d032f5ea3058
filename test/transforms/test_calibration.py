"""`rectify_map`, against OpenCV's values and against the lens models run forwards."""

import numpy as np
import pytest

from fixtures.events import make
from tonicdp import transforms as T

SIZE = (240, 180, 2)
K = np.array([[199.092, 0, 132.192], [0, 198.829, 110.713], [0, 0, 1]])
RADTAN = (-0.368, 0.151, -0.0003, -0.0008, 0)
EQUIDISTANT = (-0.048, 0.011, -0.055, 0.021)


def seen_at(rays, distortion, model):
    """The pixel to which the lens sends each ray."""
    a, b = rays[..., 0] / rays[..., 2], rays[..., 1] / rays[..., 2]
    s = a * a + b * b
    if model == "radtan":
        k1, k2, p1, p2, k3 = distortion
        g = 1 + k1 * s + k2 * s**2 + k3 * s**3
        u = a * g + 2 * p1 * a * b + p2 * (s + 2 * a * a)
        v = b * g + p1 * (s + 2 * b * b) + 2 * p2 * a * b
    else:
        angle = np.arctan(np.sqrt(s))
        g = angle * (1 + sum(k * angle ** (2 * n + 2) for n, k in enumerate(distortion))) / np.sqrt(s)
        u, v = a * g, b * g
    return np.stack([K[0, 0] * u + K[0, 2], K[1, 1] * v + K[1, 2]], -1)


def rays_to(places, camera):
    return np.concatenate([places, np.ones_like(places[..., :1])], -1) @ np.linalg.inv(camera).T


PIXELS = np.moveaxis(np.indices((180, 240))[::-1], 0, 2)


@pytest.mark.parametrize(
    ("model", "distortion", "expected"),
    [
        ("radtan", RADTAN, [(-37.545, -31.562), (260.105, 192.464), (119.938, 89.892)]),
        ("radtan", RADTAN[:4], [(-37.545, -31.562), (260.105, 192.464), (119.938, 89.892)]),
        ("equidistant", EQUIDISTANT, [(-66.795, -55.942), (259.991, 192.421), (119.932, 89.884)]),
    ],
)
def test_the_places_are_those_of_opencv(model, distortion, expected):
    places = T.rectify_map(SIZE, K, distortion, model)
    assert places.shape == (180, 240, 2)
    np.testing.assert_allclose(places[[0, 179, 90], [0, 239, 120]], expected, atol=6e-4, rtol=0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("model", "typical"), [("radtan", (*RADTAN[:4], 0.01)), ("equidistant", EQUIDISTANT)])
def test_the_lens_sends_each_place_back_to_its_pixel(model, typical, seed):
    rng = np.random.default_rng(seed)
    distortion = np.array(typical) * rng.uniform(0.8, 1.1, len(typical))
    turn = rng.uniform(-0.2, 0.2)
    R = np.array([[np.cos(turn), 0, np.sin(turn)], [0, 1, 0], [-np.sin(turn), 0, np.cos(turn)]])
    projection = np.array([[150, 0, 120, -15], [0, 160, 90, 0], [0, 0, 1, 0]])
    places = T.rectify_map(SIZE, K, distortion, model, R, projection)
    rays = rays_to(places, projection[:, :3]) @ R
    np.testing.assert_allclose(seen_at(rays, distortion, model), PIXELS, atol=1e-3)


def test_a_pixel_beyond_the_fold_of_a_lens_is_refused_or_off_the_sensor():
    # r (1 - r² / 2 + r⁴ / 10) rises to 0.6 at r = 1, falls, and then rises through every pixel a second time.
    folding = (-0.5, 0.1, 0, 0, 0)
    with pytest.raises(ValueError, match=r'At \(0, 0\), undistorting does not converge.*unsolved="off_sensor"'):
        T.rectify_map(SIZE, K, folding)
    places = T.rectify_map(SIZE, K, folding, unsolved="off_sensor")
    is_beyond = np.linalg.norm(rays_to(PIXELS, K)[..., :2], axis=-1) > 0.6
    np.testing.assert_array_equal((places < -10_000).all(-1), is_beyond)
    rays = rays_to(places[~is_beyond], K)
    np.testing.assert_allclose(seen_at(rays, folding, "radtan"), PIXELS[~is_beyond], atol=1e-3)

    events = make([0, 1], [0, 132], [0, 110])
    for representation in T.ToImage(SIZE), T.ToVoxelGrid(SIZE, 1):
        assert T.Compose([T.Rectify(places), representation])(events).sum() == pytest.approx(1)


def test_a_ray_behind_the_view_is_refused():
    with pytest.raises(ValueError, match="does not face its ray"):
        T.rectify_map(SIZE, [[70, 0, 120], [0, 70, 90], [0, 0, 1]], (0, 0, 0, 0), "equidistant")


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"K": K.T}, "K must be"),
        ({"K": [199, 198, 132, 110]}, "K must be"),
        ({"K": "K"}, "array of numbers"),
        ({"new_K": np.zeros((3, 3))}, "new_K must be"),
        ({"distortion": [0.1] * 8}, "not 8 numbers"),
        ({"distortion": [np.nan] * 4}, "finite"),
        ({"model": "equidistant"}, "not 5 numbers"),
        ({"model": "fisheye"}, "equidistant"),
        ({"R": K}, "rotation"),
        ({"R": -np.eye(3)}, "rotation"),
        ({"unsolved": "ignore"}, "off_sensor"),
    ],
)
def test_a_wrong_argument_is_named(wrong, message):
    with pytest.raises(ValueError, match=message):
        T.rectify_map(**{"sensor_size": SIZE, "K": K, "distortion": RADTAN, **wrong})
