"""Find the floor and the walls of a simulated room scan, without a threshold.

Needs matplotlib.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

from robustfast import ransac_hyperplane

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", default="room_planes.png", help="path of the plot file")
output_path = parser.parse_args().output

# Each part is uniform in a box, given by two corners in metres, and has normal noise.
PARTS = {
    "floor": ([0, 0, 0], [6, 4, 0], 0.004, 7000),
    "long wall": ([0, 4, 0], [6, 4, 2.5], 0.008, 4500),
    "short wall": ([0, 0, 0], [0, 4, 2.5], 0.015, 3000),
    "lamp": ([4.8, 2.6, 0], [4.8, 2.6, 1.8], 0.03, 500),
    "plant": ([1.5, 1.5, 0.7], [1.5, 1.5, 0.7], 0.2, 700),
    "stray returns": ([0, 0, 0], [6, 4, 2.5], 0, 800),
}
rng = np.random.default_rng(0)
points = np.vstack(
    [rng.normal(rng.uniform(low, high, (n, 3)), noise) for low, high, noise, n in PARTS.values()]
).round(3)  # The scanner stores millimetres.

normals, offsets, labels = ransac_hyperplane(points, max_models=10)

figure = plt.figure(figsize=(11, 4.4), layout="constrained")
scan_ax, planes_ax = figure.subplots(1, 2, subplot_kw={"projection": "3d"})
style = {"marker": ",", "linestyle": "none"}
scan_ax.plot(*points.T, color="0.3", **style)
for label, (normal, offset) in enumerate(zip(normals, offsets, strict=True)):
    inliers = points[labels == label]
    description = f"{len(inliers):,} points, noise {1000 * np.std(inliers @ normal):.0f} mm"
    print(f"Plane {label}: normal {normal.round(3) + 0.0}, offset {offset:.3f} m, {description}")
    planes_ax.plot(*inliers.T, color=f"C{label}", **style)
    planes_ax.plot([], [], "s", color=f"C{label}", label=description)
planes_ax.plot(*points[labels < 0].T, color="0.3", **style)
planes_ax.plot([], [], "s", color="0.3", label=f"{np.sum(labels < 0):,} points in no plane")
for ax, title in (scan_ax, "A simulated scan, in metres"), (planes_ax, "ransac_hyperplane"):
    ax.set(title=title, zticks=[0, 1, 2], yticks=[0, 2, 4])
    ax.set_box_aspect((6, 4, 2.5), zoom=1.1)
    ax.grid(visible=False)
figure.legend(loc="outside lower center", ncols=4, frameon=False)
figure.savefig(output_path, dpi=80)
print(f"Saved {output_path}")
