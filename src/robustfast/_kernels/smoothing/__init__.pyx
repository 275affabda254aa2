"""LOWESS: at each target x, a line fitted to the nearest points, with tricube weights.

Each robustness pass multiplies those weights by bisquare weights of the previous residuals. Points
with equal x form a group, which enters every sum once, so the row order does not matter.

The tricube weight is a polynomial of degree 9 on each side of a target. Twelve moments of a range
of groups therefore give its exact contribution to the line. The moments slide with the window,
but are only ever merged: subtracting a fill value from a running sum would leave no precision.

- `moments.pxi` computes and merges the moments of ranges, and stores them in a binary tree.
- `window_sums.pxi` sums the windows of a batch of targets, one target per lane.
- `local_fit.pxi` solves for the lines, and handles windows that determine none.
- `fill_values.pxi` finds fill values, from which the robustness passes may not recover.
- `passes.pxi` finds the groups and windows of a series, and runs the robustness passes.
- `batch.pxi` loads each series and distributes the threads.

References: Cleveland (1979), "Robust locally weighted regression and smoothing scatterplots";
Langrené and Warin (2019), "Fast and stable multivariate kernel density estimation by fast sum
updating"; Siegel (1982), "Robust regression using repeated medians".
"""

include "moments.pxi"
include "window_sums.pxi"
include "local_fit.pxi"
include "fill_values.pxi"
include "passes.pxi"
include "batch.pxi"
