"""The warning categories that do not depend on scikit-learn."""


class RobustfastWarning(Warning):
    """Base class of the warnings that robustfast issues about data and convergence."""


class DegenerateDataWarning(RobustfastWarning, RuntimeWarning):
    """A series has too few points, or too few distinct `x` values, so its result is NaN."""


class DroppedClassWarning(RobustfastWarning, UserWarning):
    """An outlier filter removed every training row of a class."""


class DuplicateRowsWarning(RobustfastWarning, UserWarning):
    """Many copies of one row, such as a placeholder, determine a fit against the other rows."""


class ZeroScaleWarning(RobustfastWarning, UserWarning):
    """Most rows are tied in y and are fitted exactly, so all other rows count as outliers."""


class LeverageWarning(RobustfastWarning, UserWarning):
    """A few isolated values in a column of X determine its coefficient, against the other rows."""


class SmallBatchWarning(RobustfastWarning, UserWarning):
    """A risk has `eps` > 0, but too few losses to drop one."""


class ZeroGradientWarning(RobustfastWarning, UserWarning):
    """An attack found no gradient for some samples, so the model may only appear robust."""
