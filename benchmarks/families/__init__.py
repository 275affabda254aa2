"""The registry. Each family defines `CASES` and `TABLES`, whose cases are registered too."""

from . import (
    adversarial,
    classification,
    covariance,
    hampel,
    hyperplanes,
    location,
    m_estimators,
    many_fits,
    outliers,
    pairwise,
    ransac,
    regression,
    risk,
    slopes,
    smoothing,
    stacks,
)

FAMILIES = [
    regression,
    m_estimators,
    many_fits,
    slopes,
    hampel,
    smoothing,
    pairwise,
    stacks,
    location,
    covariance,
    ransac,
    hyperplanes,
    risk,
    classification,
    outliers,
    adversarial,
]
TABLES = {name: table for family in FAMILIES for name, table in family.TABLES.items()}
CASE_LISTS = [family.CASES for family in FAMILIES]
CASE_LISTS += [cases for table in TABLES.values() for cases in table.rows.values()]
CASES = {case.name: case for cases in CASE_LISTS for case in cases}
