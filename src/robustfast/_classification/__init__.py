"""Linear classifiers. `base.py` has the validation and the prediction that they share.

`DOROClassifier` (`doro.py`) minimizes the penalized DORO risk of the log loss. That risk is the
minimum of a convex risk over the choices of retained rows, so it is continuous but not convex.

1. `scaling.py` centers and scales the columns with statistics that resist outliers.
2. The start minimizes the trimmed mean loss on clipped columns. Without the clipping, extreme rows
   would determine the start, have low losses, and never be dropped.
3. `_solvers/continuation.py` minimizes the objective (`doro_objective.py`) from that start.
4. If the minimum is a constant model, step 3 is repeated with a larger `alpha`.

References
----------
Zhai, Dan, Kolter and Ravikumar (2021), "DORO: Distributional and outlier robust optimization".
Hu, Niu, Sato and Sugiyama (2018), "Does distributionally robust supervised learning give robust
classifiers?".
"""
