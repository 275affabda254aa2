"""Print the peak memory of a Dask worker that tests each pixel of a 960 MB cube for a trend."""

import resource

import dask.array as da
import xarray as xr
from distributed import Client, LocalCluster

from robustfast import mann_kendall

SHAPE, CHUNK_SHAPE = (40, 2000, 1500), (40, 200, 500)


def create_cube(shape):
    values = da.random.default_rng(0).normal(size=shape, chunks=CHUNK_SHAPE)
    return xr.DataArray(values, dims=["time", "y", "x"])


def compute_row_means(cube):
    """Reduce the fields, so that the cluster does not keep them."""
    return xr.Dataset(mann_kendall(cube, dim="time")._asdict()).mean("x").compute()


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        compute_row_means(create_cube((3, 2000, 2)))  # This loads the libraries.
        baseline = max(client.run(get_peak_megabytes).values())
        actual = compute_row_means(create_cube(SHAPE))
        peak = max(client.run(get_peak_megabytes).values())
    xr.testing.assert_allclose(actual, compute_row_means(create_cube(SHAPE).load()), rtol=1e-10)
    chunk_megabytes = create_cube(CHUNK_SHAPE).nbytes / 1e6
    print(
        f"A worker grew from {baseline:.0f} MB to {peak:.0f} MB, by "
        f"{(peak - baseline) / chunk_megabytes:.1f} chunks of {chunk_megabytes:.0f} MB. The result "
        "equals that in memory."
    )
