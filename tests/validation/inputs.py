"""Frame constructors, estimators and data that the validation tests share."""

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import robustfast as rf

FRAME_TYPES = {
    "pandas": pd.DataFrame,
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "pyarrow": pa.table,
    "narwhals pandas": lambda columns: nw.from_native(pd.DataFrame(columns)),
    "narwhals pyarrow": lambda columns: nw.from_native(pa.table(columns)),
}
ESTIMATORS = {
    "huber": rf.HuberRegressor,
    "lad": rf.LADRegressor,
    "quantile": lambda: rf.QuantileRegressor(alpha=0),
    "m": rf.MRegressor,
    "mm": lambda: rf.MMRegressor(random_state=0),
    "lts": lambda: rf.LTSRegressor(random_state=0),
    "theil_sen": lambda: rf.TheilSenRegressor(random_state=0, max_subpopulation=200),
    "ransac": lambda: rf.RANSACRegressor(random_state=0),
    "ransac wrapper": lambda: rf.RANSACRegressor(rf.LADRegressor(), min_samples=5, random_state=0),
}
DAYS = np.arange(40) ** 2
DATES = np.datetime64("2020-01-01") + DAYS.astype("m8[D]")
NOISE = np.random.default_rng(0).normal(size=40)
