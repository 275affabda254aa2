"""RANSAC for hyperplanes, by orthogonal distance.

With a threshold, each hyperplane is the one with the most inliers among the points that earlier
ones leave. Without one, the hyperplanes are found on a sample, each with the radius of its noise.
All are then refitted together by total least squares, each to the points that are nearest to it.

Every decision depends only on row indices and on distances, so none depends on the coordinate axes.

Files
-----
solve.py    The steps above.
backend.py  The trials and the refits.
noise.py    The search without a threshold.
sample.py   The noise of a fit, and the tests that tell a hyperplane from clutter and clusters.
peaks.py    The statistics of the distances from one hyperplane: significance, noise and grid step.

References
----------
Pearson (1901), "On lines and planes of closest fit to systems of points in space".
Nistér (2003), "Preemptive RANSAC for live structure and motion estimation".
Moisan and Stival (2004), "A probabilistic criterion to detect rigid point matches between two
images and estimate the fundamental matrix", for a test that allows for the number of subsets.
"""
