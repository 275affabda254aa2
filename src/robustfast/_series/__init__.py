"""The input of the functions on series.

- `timeline.py`: the entry point for time series, which combines the other files.
- `inputs.py`: arranges the series in rows.
- `labeled.py`: `dim=` for xarray and Dask. `groups.py`: `groups=` for long tables.
- `time_axis.py`: the time axis of a labeled container, and the order of its labels.
- `dates.py`: converts times to numbers. `encoded_dates.py`: recognizes numbers that encode dates.
- `model_calendars.py`: the dates of the cftime package.
- `seasons.py`: assigns each point to a season, and groups the points for the kernel.
- `calendar.py`: the seasons of datetimes. `grid.py`: the even spacing that underlies numbers.
"""
