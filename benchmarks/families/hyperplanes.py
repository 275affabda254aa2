"""`ransac_hyperplane`, against `RANSACRegressor`, which finds the same plane if that is level."""

import numpy as np

lazy import robustfast

from ..case import Baseline, Workload
from ..datasets import make_datasets
from ..tables import make_comparison_table


def fit_level_plane(points, threshold, **options):
    model = robustfast.RANSACRegressor(residual_threshold=threshold, random_state=0, **options)
    return model.fit(points[:, :-1], points[:, -1])


def check_inlier_count(candidate, baseline, points, **options):
    assert np.count_nonzero(candidate.labels == 0) >= 0.99 * baseline.inlier_mask_.sum()


HYPERPLANE = Workload(
    "ransac_hyperplane",
    lambda points, **options: robustfast.ransac_hyperplane(points, **options),
    alternatives=[Baseline("`RANSACRegressor`", fit_level_plane)],
    check=check_inlier_count,
)

SCENES = make_datasets((200, 3), (100_000, 3), (10_000, 5), source="planes")
SCENES += make_datasets((100_000, 3), source="planes", transforms=["float32"])

CASES = [
    case
    for options in ({"threshold": 0.06}, {})
    for max_models in (1, 3, 10)
    for case in HYPERPLANE.make_cases(SCENES, **options, max_models=max_models)
]
COMPARISON_CASES = {
    "`ransac_hyperplane`, 1,000 trials": HYPERPLANE.make_cases(
        make_datasets((10_000, 3), (1_000_000, 3), source="planes"),
        threshold=0.06, max_trials=1000, stop_probability=1,
    )
}  # fmt: skip
TABLES = {"hyperplanes": make_comparison_table(COMPARISON_CASES)}
