"""Compute the trend and the geometric median of each pixel of an image cube on a Dask cluster.

Needs dask[distributed] and xarray. Dask starts each worker with OMP_NUM_THREADS=1, so one worker
per core does not oversubscribe the CPU.
"""

import numpy as np
import xarray as xr
from distributed import Client, LocalCluster

from robustfast import geometric_median, mann_kendall


def compute_maps(cube):
    """Return each pixel's trend per year, and its geometric median over time as "composite"."""
    trend = mann_kendall(cube, dim="time", per=np.timedelta64(1, "Y"))
    composite = geometric_median(cube, dim=("time", "band"), nan_policy="omit")
    return xr.Dataset(trend._asdict() | {"composite": composite}).compute()


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30, 3, 80, 60)) + 0.1 * np.arange(30)[:, None, None, None]
    values[rng.random(values.shape) < 0.05] = np.nan  # cloud cover
    coords = {
        "time": np.arange("1995", "2025", dtype="M8[Y]").astype("M8[ns]"),
        "band": ["red", "green", "blue"],
        "y": np.linspace(50, 51, 80),
        "x": np.linspace(4, 5, 60),
    }
    cube = xr.DataArray(values, coords)

    with LocalCluster(threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster):
        maps = compute_maps(cube.chunk(time=10, y=40))

    # The chunks have another memory layout, which changes the rounding of the median.
    xr.testing.assert_allclose(maps, compute_maps(cube), rtol=0, atol=1e-14)
    print(
        f"The median slope is {maps.slope.median():.2f} per year, the same as without the cluster."
    )
