"""Point clouds with known hyperplanes."""

from typing import NamedTuple

import numpy as np
from scipy.stats import special_ortho_group


class Scene(NamedTuple):
    points: np.ndarray
    normals: np.ndarray
    labels: np.ndarray


def make_scene(
    seed, fractions=(0.35, 0.25, 0.15), noise=0.02, *, row_count=2000, dimension=3, normals=None,
    offsets=None, extents=10, draw_noise=np.random.Generator.standard_normal,
):  # fmt: skip
    """Return square patches of hyperplanes among uniform clutter, in a box around the origin."""
    rng, count = np.random.default_rng(seed), len(fractions)
    if normals is None:
        normals = special_ortho_group.rvs(dimension, random_state=rng)[np.arange(count) % dimension]
        normals = normals + rng.normal(0, 0.2, normals.shape)
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    offsets = rng.uniform(-2, 2, count) if offsets is None else offsets
    sizes = [round(fraction * row_count) for fraction in fractions]
    labels = rng.permutation(np.repeat([*range(count), -1], [*sizes, row_count - sum(sizes)]))
    points = rng.uniform(-0.5, 0.5, (row_count, dimension)) * extents
    for label, scale in enumerate(np.broadcast_to(noise, count)):
        mask, normal = labels == label, normals[label]
        distances = points[mask] @ normal + offsets[label] + scale * draw_noise(rng, sizes[label])
        points[mask] -= np.outer(distances, normal)
    return Scene(points, normals, labels)


def move_scene(scene, seed, shift=0.0):
    """Return the scene after a random rotation and a translation by `shift`."""
    rotation = special_ortho_group.rvs(scene.points.shape[1], random_state=seed)
    return Scene(scene.points @ rotation + shift, scene.normals @ rotation, scene.labels)


def round_scene(scene, step, dtype=np.float64):
    return scene._replace(points=(np.round(scene.points / step) * step).astype(dtype))


def repeat_points(scene, counts):
    return Scene(scene.points.repeat(counts, axis=0), scene.normals, scene.labels.repeat(counts))


def add_points(scene, points):
    labels = np.append(scene.labels, np.full(len(points), -1))
    return Scene(np.vstack([scene.points, points]), scene.normals, labels)


def make_level_scene(seed, fractions, noise, offsets=None, **options):
    normals = np.tile([0.0, 0, 1], (len(fractions), 1))
    return make_scene(seed, fractions, noise, normals=normals, offsets=offsets, **options)


def make_room(seed, noise=0.005, **options):
    """Return a floor and two walls at the boundary of the clutter."""
    return make_scene(seed, noise=noise, normals=np.eye(3)[::-1], offsets=[5, 5, -5], **options)


def make_cluster(seed, count, scale):
    return np.random.default_rng(seed).normal([3, -3, 4], scale, (count, 3))


def make_mesh_room(seed):
    """Return three exact planes that are sampled on a regular grid."""
    parts = [
        np.indices(shape).reshape(3, -1).T for shape in [(40, 30, 1), (40, 1, 20), (1, 30, 20)]
    ]
    parts = [parts[0] + [1, 1, 0], parts[1] + [1, 0, 1], parts[2] + [0, 1, 1]]
    labels = np.repeat([0, 1, 2], [len(part) for part in parts])
    return move_scene(Scene(0.1 * np.vstack(parts), np.eye(3)[::-1], labels), seed)


def make_sphere(seed, count, radius):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return radius * points / np.linalg.norm(points, axis=1, keepdims=True)


def make_normal_clutter(seed, count, dimension=3):
    return np.random.default_rng(seed).normal(0, 4, (count, dimension))


def make_sloped_noise_scene(seed):
    """Return a plane whose noise grows tenfold from one edge to the other."""
    scene = make_level_scene(seed, [0.6], 0.01, [0])
    scene.points[scene.labels == 0, 2] *= 5.5 + 0.9 * scene.points[scene.labels == 0, 0]
    return scene


#: Each function maps a seed to a scene whose hyperplanes are in order of decreasing size.
SCENES = {
    "three planes": make_scene,
    "one plane of 60%": lambda seed: make_scene(seed, [0.6]),
    "one plane of 10%": lambda seed: make_scene(seed, [0.1]),
    "low contrast": lambda seed: make_scene(seed, [0.25], 0.2, row_count=5000),
    "no clutter": lambda seed: make_scene(seed, [1]),
    "two planes, no clutter": lambda seed: make_scene(seed, [0.6, 0.4]),
    "largest is noisiest": lambda seed: make_scene(seed, noise=[0.1, 0.01, 0.001]),
    "smallest is noisiest": lambda seed: make_scene(seed, noise=[0.001, 0.01, 0.1]),
    "six planes": lambda seed: make_scene(
        seed, [0.25, 0.2, 0.15, 0.11, 0.07, 0.04], 0.005, row_count=5000
    ),
    "no noise": lambda seed: make_scene(seed, noise=0),
    "no noise or clutter": lambda seed: make_scene(seed, [1], 0),
    "no noise, float32": lambda seed: round_scene(make_scene(seed, noise=0), 1e-12, np.float32),
    "no noise, map": lambda seed: move_scene(make_scene(seed, noise=0), seed, 5e6),
    "some noise": lambda seed: make_scene(seed, noise=[0.02, 0, 0.02]),
    "Laplace noise": lambda seed: make_scene(seed, draw_noise=lambda g, n: g.laplace(size=n)),
    "Student noise": lambda seed: make_scene(seed, draw_noise=lambda g, n: g.standard_t(4, n)),
    "uniform noise": lambda seed: make_scene(seed, draw_noise=lambda g, n: g.uniform(-1, 1, n)),
    "room": make_room,
    "flat clutter": lambda seed: make_level_scene(seed, [0.3], 0.01, [0.2], extents=[50, 50, 2]),
    "parallel": lambda seed: make_level_scene(seed, [0.35, 0.25, 0.15], 0.02, [0, 1, -2]),
    "parallel, close": lambda seed: make_level_scene(seed, [0.4, 0.3, 0.2], 0.01, [0, 0.1, 0.2]),
    "parallel, no clutter": lambda seed: make_level_scene(seed, [0.6, 0.4], 0.01, [0, 0.1]),
    "parallel, no noise": lambda seed: make_level_scene(seed, [0.5, 0.3, 0.2], 0, [0, 0.5, 1]),
    "millimetres": lambda seed: round_scene(make_scene(seed, noise=0.002), 0.001),
    "millimetre room": lambda seed: round_scene(make_room(seed, 0.002), 0.001),
    "millimetre room, float32": lambda seed: round_scene(make_room(seed, 0.001), 0.001, np.float32),
    "millimetre room, rotated": lambda seed: move_scene(
        round_scene(make_room(seed, 0.0005), 0.001), seed, 5e6
    ),
    "millimetres, no clutter": lambda seed: round_scene(make_level_scene(seed, [1], 0.001), 0.001),
    "voxels": lambda seed: round_scene(make_scene(seed, noise=0), 0.1),
    "coarse voxels": lambda seed: round_scene(make_scene(seed, [0.5], 0, row_count=5000), 0.4),
    "voxel room": lambda seed: round_scene(make_room(seed, 0.05, row_count=5000), 0.1),
    "voxel room, no noise": lambda seed: round_scene(make_room(seed, 0, row_count=5000), 0.25),
    "voxel terraces": lambda seed: round_scene(
        make_scene(seed, [0.7], 0, normals=np.array([[0.03, 0.01, 1]])), 0.1
    ),
    "pixels": lambda seed: round_scene(make_scene(seed, [0.45, 0.25], 0.03, dimension=2), 0.05),
    "repeated points": lambda seed: repeat_points(make_scene(seed, row_count=500), 20),
    "repeated origin": lambda seed: add_points(make_room(seed), np.zeros((3000, 3))),
    "repeated fill value": lambda seed: add_points(make_room(seed), np.full((3000, 3), 1e37)),
    "fill values": lambda seed: add_points(make_scene(seed), make_cluster(seed, 100, 1e30)),
    "cluster": lambda seed: add_points(make_room(seed), make_cluster(seed, 1000, 0.1)),
    "wide cluster": lambda seed: add_points(make_scene(seed), make_cluster(seed, 1000, 0.7)),
    "pole": lambda seed: add_points(make_room(seed), make_cluster(seed, 800, [0.02, 0.02, 2])),
    "sphere": lambda seed: add_points(make_room(seed), make_sphere(seed, 1000, 2)),
    "normal clutter": lambda seed: add_points(
        make_scene(seed, [1], row_count=500), make_normal_clutter(seed, 1500)
    ),
    "normal clutter in 10 dimensions": lambda seed: add_points(
        make_scene(seed, [1], row_count=1000, dimension=10), make_normal_clutter(seed, 1000, 10)
    ),
    "mesh": make_mesh_room,
    "unequal noise": make_sloped_noise_scene,
    "line of 10 points": lambda seed: make_scene(seed, [0.84], dimension=2, row_count=12),
    "line of 6 points": lambda seed: make_scene(seed, [1], 0.01, dimension=2, row_count=6),
    "plane of 20 points": lambda seed: make_scene(seed, [0.8], row_count=25),
    "two short lines": lambda seed: make_scene(seed, [0.55, 0.3], dimension=2, row_count=60),
    "lines": lambda seed: make_scene(seed, [0.4, 0.25], dimension=2, row_count=400),
    "line of 20 points": lambda seed: make_scene(seed, [0.8], 0.05, dimension=2, row_count=25),
    "plane of 40 points": lambda seed: make_scene(seed, [0.67], row_count=60),
    "5 dimensions": lambda seed: make_scene(seed, [0.45, 0.3], dimension=5),
    "10 dimensions": lambda seed: make_scene(seed, [0.5], dimension=10),
    "10 dimensions, two": lambda seed: make_scene(seed, [0.5, 0.35], dimension=10),
    "10 dimensions, few": lambda seed: make_scene(seed, [0.7], dimension=10, row_count=200),
    "large": lambda seed: make_scene(seed, row_count=50_000),
    "clutter": lambda seed: make_scene(seed, []),
    "clutter in 2-D": lambda seed: make_scene(seed, [], dimension=2, row_count=200),
    "clutter on voxels": lambda seed: round_scene(make_scene(seed, []), 0.5),
}


def assert_recovered(result, scene, *, min_recall=0.85, max_angle=0.02):
    """Check the number of hyperplanes, their order, their normals and their points."""
    assert result.normals.shape == scene.normals.shape
    for label, normal in enumerate(scene.normals):
        assert abs(result.normals[label] @ normal) > np.cos(max_angle)
        assert np.mean(result.labels[scene.labels == label] == label) >= min_recall
    if (scene.labels < 0).any():
        assert np.mean(result.labels[scene.labels < 0] >= 0) <= 0.3
