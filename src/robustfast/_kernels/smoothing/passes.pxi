"""The groups, targets and windows of one series, and its robustness passes."""

from libc.math cimport ceil

from robustfast._kernels.core cimport allocate_doubles, allocate_indices, allocate_zeros
from robustfast._kernels.core.simd cimport copy
from robustfast._kernels.selection cimport create_selection_workspace

# Keeps a product such as 0.29 · 100 from being rounded down.
cdef double NEIGHBOR_COUNT_TOLERANCE = 1e-10
# Cleveland's result stands if fill values change no fit by more than this many median residuals.
cdef double MAX_DISTORTION = 1
# The least cutoff, relative to |y|. It keeps the rounding errors of an exact fit from being ranked.
cdef double MIN_RELATIVE_CUTOFF = 2.0 ** -44

cdef enum:
    # For fewer nearest points, direct sums are faster than the tree.
    MIN_TREE_NEIGHBOR_COUNT = 96

cdef struct Smoother:
    Py_ssize_t point_count, neighbor_count
    double* x  # Sorted.
    double* y
    double* residuals          # `_sum_groups` replaces them by the robustness weights.
    Py_ssize_t* group_indices  # The group of each point.
    Py_ssize_t* group_starts   # The first point of each group, then `point_count`.
    double* group_fits
    Groups groups
    Targets targets


cdef int smooth_series(
    Smoother* smoother, double fraction, Py_ssize_t iteration_count, double delta,
    const double* final_x, Py_ssize_t final_count, Workspace* workspace,
) except -1 nogil:
    """Smooth the `point_count` >= 1 points `x` and `y`.

    The result is `group_fits`, or `targets.fits` if the last pass has the targets `final_x`.
    """
    cdef Py_ssize_t n = smoother.point_count
    cdef SelectionWorkspace* selection = create_selection_workspace(workspace, n)
    cdef Groups* groups = &smoother.groups
    smoother.neighbor_count = min(max(<Py_ssize_t>(fraction * n + NEIGHBOR_COUNT_TOLERANCE), 2), n)
    smoother.residuals = allocate_zeros(workspace, n)
    _find_groups(smoother, selection, workspace)
    if smoother.neighbor_count >= MIN_TREE_NEIGHBOR_COUNT:
        allocate_tree(groups, workspace)
    if delta:
        _select_targets(smoother, delta, workspace)
        smoother.group_fits = allocate_doubles(workspace, groups.count)
    elif iteration_count or not final_x:
        _set_targets(smoother, groups.x, groups.count, workspace)
        smoother.group_fits = smoother.targets.fits
    _iterate_weights(smoother, iteration_count, selection, workspace)
    cdef bint has_group_fits = (
        iteration_count > 0
        and smoother.neighbor_count >= MIN_ROBUST_WINDOW_SIZE
        and _correct_for_fill_values(smoother, iteration_count, selection, workspace)
    )
    if final_x:
        _set_targets(smoother, final_x, final_count, workspace)
        fit_targets(&smoother.targets, workspace)
    elif not has_group_fits:
        _fit_groups(smoother, workspace)
    return 0


cdef int _correct_for_fill_values(
    Smoother* smoother, Py_ssize_t iteration_count, SelectionWorkspace* selection,
    Workspace* workspace,
) except -1 nogil:
    """Repeat the passes from weight 0 for the fill values, if they have distorted the result.

    The first fit has no robustness weights. Fill values can therefore mask each other, or cause so
    many points to be rejected that the passes end before the fit has recovered.

    Return whether there are fill values. If so, `group_fits` holds the last pass.
    """
    cdef Groups* groups = &smoother.groups
    cdef Py_ssize_t n = smoother.point_count, i
    cdef FillValueArgs args = FillValueArgs(
        groups, smoother.y, smoother.group_indices, residuals=allocate_doubles(workspace, n),
        window_size=<Py_ssize_t>ceil(<double>smoother.neighbor_count * groups.count / n),
        median=0, mad=0,
    )
    if not find_fill_values(&args, n, selection, workspace):
        return False
    cdef bint is_masked = False
    for i in range(n):
        is_masked |= (args.residuals[i] > 0) & (smoother.residuals[i] > 0)
    cdef double* previous_fits = allocate_doubles(workspace, groups.count)
    copy(previous_fits, smoother.group_fits, groups.count)
    _fit_groups(smoother, workspace)
    cdef double change = _compute_max_difference(previous_fits, smoother.group_fits, groups.count)
    if not is_masked and change <= min(groups.cutoff / CUTOFF_FACTOR, args.mad):
        return True

    cdef Groups original = groups[0]
    groups.sums = <pair*>allocate_bytes(workspace, groups.count * sizeof(pair))
    smoother.residuals = args.residuals
    copy(previous_fits, smoother.group_fits, groups.count)
    _iterate_weights(smoother, iteration_count, selection, workspace)
    _fit_groups(smoother, workspace)
    change = _compute_max_difference(previous_fits, smoother.group_fits, groups.count)
    if change <= MAX_DISTORTION * groups.cutoff / CUTOFF_FACTOR:
        groups[0] = original
        build_tree(groups, workspace)
        copy(smoother.group_fits, previous_fits, groups.count)
    return True


cdef double _compute_max_difference(
    const double* first, const double* second, Py_ssize_t count
) noexcept nogil:
    cdef double difference = 0
    cdef Py_ssize_t i
    for i in range(count):
        difference = max(difference, fabs(first[i] - second[i]))
    return difference


cdef int _iterate_weights(
    Smoother* smoother, Py_ssize_t iteration_count, SelectionWorkspace* selection,
    Workspace* workspace,
) except -1 nogil:
    """Compute the weights of the last pass and their sums, from `residuals` of 0 or infinity."""
    cdef Py_ssize_t n = smoother.point_count, group_count = smoother.groups.count, iteration
    cdef double zero = 0
    smoother.groups.cutoff = 0
    for iteration in range(iteration_count + 1):
        if iteration:
            _fit_groups(smoother, workspace)
            parallel_reduce(workspace, _compute_residuals, smoother, n, POINT_COST)
            smoother.groups.cutoff = CUTOFF_FACTOR * find_median(
                selection[0], smoother.residuals, n, &zero
            )
        parallel_reduce(
            workspace, _sum_groups, smoother, group_count, POINT_COST * n // group_count
        )
        build_tree(&smoother.groups, workspace)
    return 0


cdef int _fit_groups(Smoother* smoother, Workspace* workspace) except -1 nogil:
    fit_targets(&smoother.targets, workspace)
    if smoother.group_fits != smoother.targets.fits:
        parallel_reduce(workspace, _interpolate_fits, smoother, smoother.groups.count, POINT_COST)
    return 0


cdef int _find_groups(
    Smoother* smoother, SelectionWorkspace* selection, Workspace* workspace
) except -1 nogil:
    cdef Py_ssize_t n = smoother.point_count, count = 0, size, i
    cdef Py_ssize_t* starts = allocate_indices(workspace, n + 1)
    cdef Py_ssize_t* indices = allocate_indices(workspace, n)
    cdef const double* x = smoother.x
    cdef Groups* groups = &smoother.groups
    for i in range(n):
        starts[count] = i
        count += i == 0 or x[i] != x[i - 1]
        indices[i] = count - 1
    starts[count] = n
    smoother.group_starts, smoother.group_indices = starts, indices
    groups.count, groups.x, groups.medians, groups.level_count = count, smoother.x, smoother.y, 0
    groups.sums = <pair*>allocate_bytes(workspace, count * sizeof(pair))
    if count == n:
        return 0
    groups.x = allocate_doubles(workspace, count)
    groups.medians = allocate_doubles(workspace, count)
    for i in range(count):
        groups.x[i], groups.medians[i] = x[starts[i]], smoother.y[starts[i]]
        size = starts[i + 1] - starts[i]
        if size > 1:
            copy(selection.candidates, smoother.y + starts[i], size)
            groups.medians[i] = select_median(selection.candidates, size, selection.scratch)
    return 0


cdef int _select_targets(Smoother* smoother, double delta, Workspace* workspace) except -1 nogil:
    """Follow each target by the last group within `delta` of it, or else by the next group."""
    cdef Py_ssize_t group_count = smoother.groups.count, count = 1, index = 0, end = 0
    cdef const double* x = smoother.groups.x
    cdef double* selected = allocate_doubles(workspace, group_count)
    selected[0] = x[0]
    while index < group_count - 1:
        while end < group_count and x[end] <= x[index] + delta:
            end += 1
        # As in statsmodels, a step that could reach the last point stops at the one before it.
        index = max(
            index + 1,
            end - 1 if end < group_count else smoother.group_indices[smoother.point_count - 2],
        )
        selected[count] = x[index]
        count += 1
    return _set_targets(smoother, selected, count, workspace)


cdef int _set_targets(
    Smoother* smoother, const double* x, Py_ssize_t count, Workspace* workspace
) except -1 nogil:
    cdef Window* windows = <Window*>allocate_bytes(workspace, count * sizeof(Window))
    smoother.targets = Targets(
        &smoother.groups, count, x, windows, allocate_doubles(workspace, count)
    )
    parallel_reduce(workspace, _find_windows, smoother, count, 3 * POINT_COST)
    return 0


cdef Py_ssize_t _search_sorted(const double* x, Py_ssize_t count, double value) noexcept nogil:
    """Return the number of elements of `x` below `value`."""
    cdef Py_ssize_t low = 0, high = count, middle
    while low < high:
        middle = (low + high) // 2
        if x[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


cdef void _find_windows(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const Smoother* smoother = <Smoother*>raw_args
    cdef const double* x = smoother.x
    cdef const double* group_x = smoother.groups.x
    cdef Py_ssize_t size = smoother.neighbor_count, last_start = smoother.point_count - size
    cdef Py_ssize_t start = 0, high = last_start, middle, i
    if chunk.start == chunk.stop:
        return
    cdef double target = smoother.targets.x[chunk.start]
    cdef Py_ssize_t split = _search_sorted(group_x, smoother.groups.count, target)
    # A window advances while the point after it is nearer than its first one.
    while start < high:
        middle = (start + high) // 2
        if target - x[middle] > x[middle + size] - target:
            start = middle + 1
        else:
            high = middle
    for i in range(chunk.start, chunk.stop):
        target = smoother.targets.x[i]
        while start < last_start and target - x[start] > x[start + size] - target:
            start += 1
        while split < smoother.groups.count and group_x[split] < target:
            split += 1
        smoother.targets.windows[i] = Window(
            smoother.group_indices[start], split, smoother.group_indices[start + size - 1] + 1,
            max(target - x[start], x[start + size - 1] - target),
        )


cdef void _compute_residuals(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const Smoother* smoother = <Smoother*>raw_args
    cdef Py_ssize_t i
    for i in range(chunk.start, chunk.stop):
        smoother.residuals[i] = smoother.y[i] - smoother.group_fits[smoother.group_indices[i]]


cdef void _sum_groups(void* raw_args, Chunk chunk) noexcept nogil:
    """Sum the bisquare weights w and w·y in each group."""
    cdef const Smoother* smoother = <Smoother*>raw_args
    cdef const double* y = smoother.y
    cdef double* weights = smoother.residuals
    cdef double cutoff = max(smoother.groups.cutoff, DBL_MIN), weight
    cdef const Py_ssize_t* starts = smoother.group_starts
    cdef Py_ssize_t group, i
    cdef pair total
    for i in range(starts[chunk.start], starts[chunk.stop]):
        weight = weights[i] / max(cutoff, MIN_RELATIVE_CUTOFF * fabs(y[i]))
        weight = max(1 - weight * weight, 0.0)
        weights[i] = weight * weight
    for group in range(chunk.start, chunk.stop):
        total = create_pair(0, 0)
        for i in range(starts[group], starts[group + 1]):
            total += weights[i] * create_pair(1, y[i])
        smoother.groups.sums[group] = total


cdef void _interpolate_fits(void* raw_args, Chunk chunk) noexcept nogil:
    cdef const Smoother* smoother = <Smoother*>raw_args
    cdef const double* x = smoother.targets.x
    cdef const double* fits = smoother.targets.fits
    cdef const double* group_x = smoother.groups.x
    cdef Py_ssize_t right = _search_sorted(x, smoother.targets.count, group_x[chunk.start]), i
    cdef double fraction
    for i in range(chunk.start, chunk.stop):
        right += x[right] < group_x[i]
        smoother.group_fits[i] = fits[right]
        if group_x[i] < x[right]:
            fraction = (group_x[i] - x[right - 1]) / (x[right] - x[right - 1])
            smoother.group_fits[i] = fraction * fits[right] + (1 - fraction) * fits[right - 1]
