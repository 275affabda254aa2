"""The geometric median of tensors and `state_dict`s, against the NumPy function in float64."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import robustfast
from robustfast.torch import geometric_median
from tests.geometric_median.test_geometric_median import POINT_SET_KINDS, make_points
from tests.reference.geometric_median import compute_optimality_gap
from tests.torch.test_tensor_risks import DEVICES

pytestmark = pytest.mark.parametrize("device", DEVICES)

LONG_SHAPE = 21, 51_000  # A sequence of this shape is solved through its Gram matrix.
parametrize_shapes = pytest.mark.parametrize("shape", [(21, 7), LONG_SHAPE])
parametrize_containers = pytest.mark.parametrize("container", [torch.as_tensor, list])


def make_tensor(shape, device, kind="normal", dtype=torch.float32, seed=0):
    return torch.tensor(make_points(*shape, kind, seed), device=device).to(dtype)


def convert_to_array(tensor):
    return tensor.detach().cpu().double().numpy()


def assert_is_median(actual, points, weights=None):
    """Allow the rounding error of the result's dtype, and a small fraction of the spread."""
    assert (actual.dtype, actual.device) == (points.dtype, points.device)
    array = convert_to_array(points)
    expected = robustfast.geometric_median(array, weights)
    spread = np.quantile(np.abs(array - expected).max(axis=1), 0.4)
    spread_fraction = 1e-8 if points.dtype == torch.float64 else 5e-6
    np.testing.assert_allclose(
        convert_to_array(actual),
        expected,
        rtol=torch.finfo(points.dtype).eps / 2,
        atol=spread_fraction * spread,
    )


def make_model(seed, width, device):
    """Return a model with tied weights, a channels-last kernel, and buffers of several dtypes."""
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Embedding(width, width),
        nn.Conv2d(3, 5, 3).to(memory_format=torch.channels_last),
        nn.BatchNorm1d(5).bfloat16(),
        nn.Linear(width, width),
    )
    model.register_buffer("mask", torch.tensor([True, seed < 2, seed > 1]))
    model.register_buffer("scalar", torch.randn(()))
    model.register_buffer("empty", torch.zeros(0, 3))
    model[2].num_batches_tracked += 2**60 + seed
    model.to(device)
    model[3].weight = model[0].weight
    return model


@pytest.mark.parametrize("kind", POINT_SET_KINDS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 2e-10)])
def test_optimality(kind, dtype, tolerance, device):
    points = make_tensor(LONG_SHAPE, device, kind, dtype)
    for weights in (None, np.arange(len(points)) % 4):
        array, median = (
            convert_to_array(points),
            convert_to_array(geometric_median(list(points), weights)),
        )
        # The rounding error of the median rotates the unit vectors to nearby points.
        distances = np.linalg.norm(array - median, axis=1)
        sensitivity = np.mean(np.linalg.norm(median) / np.where(distances > 0, distances, np.inf))
        gap = compute_optimality_gap(array, median, weights)
        assert gap <= tolerance + torch.finfo(dtype).eps * sensitivity


@parametrize_shapes
@parametrize_containers
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_points_that_are_close_relative_to_their_norm(shape, container, dtype, device):
    points = make_tensor(shape, device, dtype=torch.float64)
    points = (100 * points[0] + 1000 * torch.finfo(dtype).eps * points).to(dtype)
    points[:, 0] = 20
    original = points.clone()
    median = geometric_median(container(points))
    assert_is_median(median, points)
    assert median[0] == 20
    assert torch.equal(points, original)


@parametrize_containers
@pytest.mark.parametrize("are_colluding", [False, True])
@pytest.mark.parametrize(
    ("dtype", "honest_scale", "byzantine_scale"),
    [
        (torch.float32, 1, 1e3),
        (torch.float32, 1e-3, 1e30),
        (torch.float32, 1e-6, 3e38),
        (torch.float32, 1e-30, 1),
        (torch.bfloat16, 1, 1e30),
        (torch.float16, 1, 6e4),
        (torch.float64, 1, 1e300),
    ],
)
def test_just_under_half_of_the_points_are_byzantine(
    container, are_colluding, dtype, honest_scale, byzantine_scale, device
):
    points = make_tensor(LONG_SHAPE, device, dtype=torch.float64)
    points[:10] = byzantine_scale * (points[0] if are_colluding else points[:10]).sign()
    points[10:] *= honest_scale
    points = points.to(dtype)
    assert_is_median(geometric_median(container(points)), points)


@pytest.mark.parametrize("magnitude", [1e2, 1e8, 3e38])
def test_byzantine_point_that_is_central_in_most_columns(magnitude, device):
    points = make_tensor(LONG_SHAPE, device)
    points[0] = 0
    points[0, 1:100], points[1, 1:100] = magnitude, -magnitude
    assert_is_median(geometric_median(list(points)), points)


@parametrize_shapes
@parametrize_containers
def test_median_at_a_point_is_exact(shape, container, device):
    points = make_tensor(shape, device)
    weights = torch.ones(len(points), device=device)
    weights[5] = len(points)
    assert torch.equal(geometric_median(container(points), weights), points[5])
    points[10:] = points[5]
    assert torch.equal(geometric_median(container(points)), points[5])
    assert torch.equal(geometric_median(container(points[5].expand(shape))), points[5])


@parametrize_containers
@pytest.mark.parametrize("dimension", [1, 3, 1 << 20])
def test_one_or_two_points(container, dimension, device):
    points = make_tensor((2, dimension), device)
    median = geometric_median(container(points[:1]))
    assert torch.equal(median, points[0])
    assert median.data_ptr() != points.data_ptr()
    assert_close(geometric_median(container(points)), points.mean(0))
    assert torch.equal(geometric_median(container(points), [1, 1.001]), points[1])
    points[0, -1] = torch.nan
    with pytest.raises(ValueError, match=r"points\[0\] contains NaN"):
        geometric_median(container(points[:1]))


@parametrize_containers
@pytest.mark.parametrize("shape", [(5000, 2), (2000, 600), (310, 5000)])
def test_many_points(container, shape, device):
    points = make_tensor(shape, device, "outliers")
    assert_is_median(geometric_median(container(points)), points)


@parametrize_containers
@pytest.mark.parametrize("point_shape", [(), (2, 3), (2, 3, 60_000), (300, 200, 2)])
def test_non_contiguous_points_that_require_gradients(container, point_shape, device):
    points = make_tensor((9, int(np.prod(point_shape))), device)
    strided = points.T.contiguous().view(*point_shape, 9).movedim(-1, 0).requires_grad_()
    median = geometric_median(container(strided))
    assert median.shape == point_shape
    assert not median.requires_grad
    assert_is_median(median.flatten(), points)


@parametrize_shapes
@parametrize_containers
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_non_finite_points(shape, container, value, device):
    points = make_tensor(shape, device)
    points[3], points[7, -1] = value, value
    is_finite = points.isfinite().all(1)
    assert_is_median(geometric_median(container(points), nan_policy="omit"), points[is_finite])
    assert_is_median(geometric_median(container(points), is_finite), points[is_finite])
    assert geometric_median(container(points), nan_policy="propagate").isnan().all()
    assert geometric_median(container(points), ~is_finite, nan_policy="omit").isnan().all()
    with pytest.raises(ValueError, match=r"points\[7\] contains NaN or infinity"):
        geometric_median(container(points), np.arange(len(points)) != 3)


@pytest.mark.parametrize("width", [4, 460])
def test_state_dicts(width, device):
    states = [make_model(seed, width, device).state_dict() for seed in range(6)]
    states[1] = dict(reversed(states[1].items()))
    states[5]["3.bias"][0] = torch.inf
    with pytest.raises(ValueError, match=r"points\[5\]\['3.bias'\] contains NaN or infinity"):
        geometric_median(states)
    median = geometric_median(iter(states), nan_policy="omit")
    make_model(0, width, device).load_state_dict(median)
    assert median._metadata == states[0]._metadata
    assert [(key, t.shape, t.dtype, t.device) for key, t in median.items()] == [
        (key, t.shape, t.dtype, t.device) for key, t in states[0].items()
    ]
    assert median["2.num_batches_tracked"].item() == 2**60 + 2
    assert median["mask"].tolist() == [True, False, True]
    assert median["3.weight"] is median["0.weight"]

    def flatten_state(state):
        keys = [key for key, t in median.items() if t.is_floating_point() and key != "3.weight"]
        return torch.cat([state[key].flatten() for key in keys])

    assert_is_median(flatten_state(median), torch.stack([flatten_state(s) for s in states[:5]]))


@parametrize_containers
def test_integers_get_their_weighted_median(container, device):
    points = torch.tensor(np.random.default_rng(0).integers(-99, 99, (9, 4, 5)), device=device)
    counts = torch.arange(9, device=device) % 4
    expected = points.repeat_interleave(counts, dim=0).median(0).values
    assert_close(geometric_median(container(points), counts), expected)


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_autocast_and_matmul_precision_do_not_reduce_accuracy(precision, device):
    points = make_tensor(LONG_SHAPE, device, "outliers")
    previous_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast(device):
            median = geometric_median(list(points))
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision(previous_precision)
    assert_is_median(median, points)


class AllocationRecorder(TorchDispatchMode):
    """Records the size in bytes of each storage that an operation returns."""

    def __init__(self):
        super().__init__()
        self.sizes = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            address, size = result.untyped_storage().data_ptr(), result.untyped_storage().nbytes()
            self.sizes[address] = max(size, self.sizes.get(address, 0))
        return result


@parametrize_containers
def test_points_are_not_copied(container, device, monkeypatch):
    monkeypatch.setattr("robustfast.torch._gram_median._MIN_DEVICE_BLOCK_SIZE", 0)
    points = torch.rand(12, 1024, 1024, device=device).mT
    points[0, 0, 0], points[1] = torch.nan, 1e30
    with AllocationRecorder() as recorder:
        geometric_median(container(points), nan_policy="omit")
    del recorder.sizes[points.data_ptr()]
    assert max(recorder.sizes.values()) <= 2 * points[0].nbytes


def test_invalid_input_raises(device):
    x = torch.ones(3, device=device)
    for points, error_type, message in [
        ([], ValueError, "at least one point"),
        (x[0], ValueError, "at least one point"),
        ([{}], ValueError, "empty state_dict"),
        ({"a": x}, TypeError, "sequence of tensors or of state_dicts, not dict"),
        ([[1.0], [2.0]], TypeError, r"points\[0\] must be a tensor, not list"),
        ([{"a": x}, x], TypeError, r"points\[1\] must be a state_dict"),
        ([{"a": x}, {"a": None}], TypeError, r"points\[1\]\['a'\] must be a tensor"),
        ([{"a": x}, {"b": x}], ValueError, r"missing keys \['a'\] and unexpected keys \['b'\]"),
        ([{"a": x}, {"a": x[:1]}], ValueError, r"points\[1\]\['a'\] has shape .*\[1\].*\[3\]"),
        ([x, x.half()], ValueError, r"points\[1\] has dtype torch.float16"),
        ([x.to_sparse()], TypeError, "must be a dense tensor"),
        ([x * 1j], TypeError, "view_as_real"),
    ]:
        with pytest.raises(error_type, match=message):
            geometric_median(points)
    for arguments, message in [
        ({"weights": [1, 2]}, "do not match 3 points"),
        ({"weights": -x}, "Negative values in weights"),
        ({"weights": 0 * x}, "at least one non-zero"),
        ({"weights": x / 0}, "weights contains NaN or infinity"),
        ({"nan_policy": "skip"}, "nan_policy must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            geometric_median(x, **arguments)
