"""Time fits with default threading against one thread, while other work competes for the cores."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

lazy import robustfast

from .datasets import Dataset
from .tables import Table

ESTIMATOR_NAMES = {"Huber": "HuberRegressor", "LAD": "LADRegressor", "MM": "MMRegressor"}
SHAPES = [(5000, 10), (50_000, 20), (500_000, 20)]
BUDGET = 0.7  # seconds for each time
MIN_CALL_COUNT = 3
WORKER_COUNT = os.process_cpu_count()
SPAWN_CONTEXT = multiprocessing.get_context("spawn")


def measure_mean_time(name, shape, thread_limit, *, calls_blas=False):
    """Return the mean time of a fit, which unlike the minimum counts the stalls."""
    model, (X, y) = getattr(robustfast, name)(), Dataset(shape).load_arguments()
    model.fit(X, y)
    times = []
    with threadpool_limits(thread_limit, user_api="openmp"):
        deadline = time.perf_counter() + BUDGET
        while len(times) < MIN_CALL_COUNT or time.perf_counter() < deadline:
            if calls_blas:  # Its threads keep spinning afterward, as after PCA in a pipeline.
                np.linalg.matrix_power(np.eye(400), 2)
            start = time.perf_counter()
            model.fit(X, y)
            times.append(time.perf_counter() - start)
    return np.mean(times)


def occupy_core(started):
    started.set()
    while True:
        pass


@contextmanager
def run_alone(**options):
    yield partial(measure_mean_time, **options)


@contextmanager
def run_beside_busy_process():
    started = SPAWN_CONTEXT.Event()
    process = SPAWN_CONTEXT.Process(target=occupy_core, args=(started,))
    process.start()
    try:
        started.wait()
        yield measure_mean_time
    finally:
        process.kill()
        process.join()


@contextmanager
def run_in_pool(create_pool):
    def measure_workers(*arguments):
        futures = [pool.submit(measure_mean_time, *arguments) for _ in range(WORKER_COUNT)]
        return np.mean([future.result() for future in futures])

    with create_pool(WORKER_COUNT) as pool:
        measure_workers("HuberRegressor", SHAPES[0], 1)  # This starts the workers.
        yield measure_workers


SCENARIOS = {
    "None": run_alone,
    "A BLAS call before each fit": partial(run_alone, calls_blas=True),
    "One busy process": run_beside_busy_process,
    "One worker process per core": partial(
        run_in_pool, partial(ProcessPoolExecutor, mp_context=SPAWN_CONTEXT)
    ),
    "One Python thread per core": partial(run_in_pool, ThreadPoolExecutor),
}


def measure_cells(scenario):
    with scenario() as measure:
        return [
            ", ".join(
                f"{measure(name, shape, None) / measure(name, shape, 1):.2f}"
                for name in ESTIMATOR_NAMES.values()
            )
            for shape in SHAPES
        ]


TABLE = Table(
    ["Other work", *(f"{n:,} × {p}" for n, p in SHAPES)],
    {(label,): [scenario] for label, scenario in SCENARIOS.items()},
    measure_cells,
)
