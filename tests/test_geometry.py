import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dfunnel.congeal.family import MAX_ZOOM, Family, recentring
from dfunnel.geometry.matrices import (
    MIRROR,
    angle_of,
    fit_similarity,
    fitting,
    move,
    pixel_centres,
    resizing,
    scale_of,
    similarity,
    square,
)
from dfunnel.geometry.pca import principal_components
from dfunnel.geometry.warp import Warp
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.raster import Raster
from dfunnel.images.resample import warp_image, warp_labels

shifts = st.floats(-500, 500)
parameters = st.tuples(shifts, shifts, st.floats(-3.1, 3.1), st.floats(0.1, 10))
POINTS = np.array([[0, 0], [100, 20], [30, 80.0]])


@given(parameters, st.booleans())
def test_a_similarity_gives_back_its_parts(given, mirrored):
    matrix = similarity(*given) @ (MIRROR if mirrored else np.eye(3))
    np.testing.assert_allclose([*matrix[:2, 2], angle_of(matrix), scale_of(matrix)], given, atol=1e-9)
    np.testing.assert_allclose(move(np.linalg.inv(matrix), move(matrix, POINTS)), POINTS, atol=1e-7)


@given(parameters)
def test_a_similarity_is_fitted_without_the_missing_points(given):
    source, target = np.r_[POINTS, [[np.nan, np.nan]]], np.r_[move(similarity(*given), POINTS), [[5, 5]]]
    np.testing.assert_allclose(fit_similarity(source, target), similarity(*given), atol=1e-7)


@given(st.lists(parameters, min_size=1, max_size=5))
def test_no_pose_runs_away(given):
    centre, half = np.array([10, -20]), np.array([150, 100])
    poses = Family("similarity", 30, False, False).confine(similarity(*np.array(given).T), centre, half)
    assert (np.abs(np.log(scale_of(poses))) <= np.log(MAX_ZOOM) + 1e-9).all()
    assert (np.abs(angle_of(poses)) <= np.radians(30) + 1e-9).all()
    assert (np.abs(move(poses, centre[None])) <= half + 1e-6).all()


@given(st.integers(0, 1000))
def test_recentring_removes_drift(seed):
    x, y, angle, zoom = np.random.default_rng(seed).normal(0.3, 0.1, (4, 20))
    poses = similarity(50 * x, 50 * y, angle, np.exp(zoom))
    poses = poses @ recentring(poses)
    np.testing.assert_allclose([np.log(scale_of(poses)).mean(), np.sin(angle_of(poses)).mean()], 0, atol=1e-9)
    np.testing.assert_allclose(np.linalg.inv(poses)[:, :2, 2].mean(axis=0), 0, atol=1e-9)


@given(st.floats(0.5, 9), st.floats(-3, 3))
def test_a_view_keeps_pixel_centres_at_every_scale(scale, angle):
    spot = np.zeros((301, 255), np.float32)
    spot[140, 111] = 1
    spot = cv2.GaussianBlur(spot, (0, 0), 12)
    picture = WorkingImage(
        (spot / spot.max() * 255).astype(np.uint8), resizing(0.5, 0.5), np.array([0, 0, 510, 602]), (510, 602)
    )
    to_original = similarity(222.5, 280.5, angle, 2 * scale) @ similarity(-60, -60)
    moments = cv2.moments(picture.resample(to_original, (121, 121)))
    np.testing.assert_allclose([moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]], 60, atol=0.05)


def smooth_warp(seed, scale):
    grid = cv2.GaussianBlur(np.random.default_rng(seed).normal(0, 12, (9, 11, 2)), (0, 0), 1.5)
    return Warp((similarity(40, 32, 0.4, scale) @ similarity(-300, -300))[:2], grid, 8)


@given(st.integers(0, 1000))
def test_a_warp_carries_points_there_and_back(seed):
    warp, points = smooth_warp(seed, 0.5), np.random.default_rng(seed).uniform(200, 400, (30, 2))
    points[3] = np.nan
    np.testing.assert_allclose(warp.inverse(warp.forward(points)), points, atol=1e-3)
    at_node = move(np.linalg.inv(square(warp.matrix)), np.array([[16, 24]]) + warp.displacements[3, 2])
    np.testing.assert_allclose(warp.inverse(np.array([[16, 24]])), at_node)
    both = Warp(np.array([warp.matrix] * 2), np.array([0 * warp.displacements, warp.displacements]), 8)
    np.testing.assert_allclose(both.forward(points), [move(warp.matrix, points), warp.forward(points)], atol=1e-3)


@given(st.integers(0, 1000), st.sampled_from([0.2, 0.5, 1.3]))
def test_pixels_follow_a_warp_as_points_do(seed, scale):
    warp, places = smooth_warp(seed, scale), np.float32(pixel_centres((600, 600)).reshape(600, 600, 2))
    expected = warp.inverse(pixel_centres((80, 64))).reshape(64, 80, 2)
    np.testing.assert_allclose(warp_image(Raster(places), warp, (80, 64), "black").raster.pixels, expected, atol=0.1)
    np.testing.assert_allclose(warp_labels(Raster(places), warp, (80, 64), "black").raster.pixels, expected, atol=0.51)
    to_copy, size = fitting((80, 64), 50)
    expected = warp.inverse(move(np.linalg.inv(to_copy), pixel_centres(size)))
    np.testing.assert_allclose(warp.reframed(to_copy, size).inverse(pixel_centres(size)), expected, atol=0.1 / scale)


@given(st.integers(0, 1000), st.integers(3, 12), st.integers(3, 12))
def test_principal_components_are_singular_vectors(seed, rows, columns):
    offsets = np.random.default_rng(seed).normal(size=(rows, columns))
    (components, squares), (_, values, axes) = principal_components(offsets, 2), np.linalg.svd(offsets)
    np.testing.assert_allclose(np.abs(components @ axes[:2].T), np.eye(2), atol=1e-6)
    np.testing.assert_allclose(squares, values[:2] ** 2)
