"""The moments of ranges of groups, and a binary tree of them."""

from robustfast._kernels.core cimport Chunk, Workspace, allocate_bytes, parallel_reduce

cdef extern from * nogil:
    """
    typedef double pair __attribute__((vector_size(16), aligned(8)));
    #define create_pair(first, second) ((pair){first, second})
    #define get_element(values, index) ((values)[index])
    """
    # A vector of two doubles: a sum of w, and the same sum of w·y.
    ctypedef double pair
    pair create_pair(double first, double second)
    double get_element(pair values, int index)

cdef enum:
    WEIGHT_DEGREE = 9
    MOMENT_COUNT = WEIGHT_DEGREE + 3  # The variance of x adds two powers.
    LEAF_SIZE = 16
    MAX_LEVEL_COUNT = 48
    # One chunk of leaves holds whole subtrees of this height.
    CHUNK_LEVEL = 6
    LEAF_COST = 1200

# The sums of w·z^p and w·y·z^p over the groups `start` to `stop`, with z = (x - center) / width.
# The center is the weighted mean, so that a variance does not cancel. The width is the range of x,
# so that no power overflows.
cdef struct Moments:
    Py_ssize_t start, stop
    double center, width
    pair[MOMENT_COUNT] sums

cdef struct Groups:
    Py_ssize_t count
    double* x        # Strictly increasing.
    double* medians  # The median of y in each group.
    pair* sums       # The sums of w and w·y, for the robustness weights w.
    double cutoff    # The least absolute residual that has w = 0.
    # Node i of level j covers LEAF_SIZE·2^j groups. Short windows need no tree, and have no levels.
    int level_count
    Moments* levels[MAX_LEVEL_COUNT]


cdef inline double get_weight(const Moments* moments) noexcept nogil:
    return get_element(moments.sums[0], 0)


cdef int allocate_tree(Groups* groups, Workspace* workspace) except -1 nogil:
    cdef Py_ssize_t node_count = groups.count // LEAF_SIZE
    cdef Moments* nodes = <Moments*>allocate_bytes(workspace, 2 * node_count * sizeof(Moments))
    while node_count:
        groups.levels[groups.level_count] = nodes
        groups.level_count += 1
        nodes += node_count
        node_count //= 2
    return 0


cdef int build_tree(Groups* groups, Workspace* workspace) except -1 nogil:
    cdef Py_ssize_t leaf_count = groups.count // LEAF_SIZE
    if groups.level_count:
        parallel_reduce(
            workspace, _build_subtrees, groups, leaf_count, LEAF_COST, sum_count=0, scratch_size=0,
            maximum_count=0, grain_size=1 << CHUNK_LEVEL,
        )
        _build_levels(groups, CHUNK_LEVEL + 1, groups.level_count, 0, leaf_count)
    return 0


cdef void _build_subtrees(void* raw_args, Chunk chunk) noexcept nogil:
    cdef Groups* groups = <Groups*>raw_args
    cdef Py_ssize_t i
    for i in range(chunk.start, chunk.stop):
        _compute_leaf(groups, i * LEAF_SIZE, groups.levels[0] + i)
    _build_levels(groups, 1, CHUNK_LEVEL + 1, chunk.start, chunk.stop)


cdef void _build_levels(
    Groups* groups, int start_level, int stop_level, Py_ssize_t start_leaf, Py_ssize_t stop_leaf
) noexcept nogil:
    cdef Moments* children
    cdef Py_ssize_t i
    cdef int level
    for level in range(start_level, stop_level):
        for i in range(start_leaf >> level, stop_leaf >> level):
            children = groups.levels[level - 1] + 2 * i
            merge_moments(groups.x, children, children + 1, groups.levels[level] + i)


cdef inline void _compute_leaf(const Groups* groups, Py_ssize_t start, Moments* out) noexcept nogil:
    cdef const double* x = groups.x + start
    cdef const pair* values = groups.sums + start
    cdef double width = x[LEAF_SIZE - 1] - x[0], weight = 0, offset_sum = 0, z
    cdef pair[MOMENT_COUNT] sums
    cdef pair term
    cdef int i, p
    for i in range(LEAF_SIZE):
        weight += get_element(values[i], 0)
        offset_sum += get_element(values[i], 0) * (x[i] - x[0])
    cdef double center = x[0] + (offset_sum / weight if weight else 0)
    for p in range(MOMENT_COUNT):
        sums[p] = create_pair(0, 0)
    for i in range(LEAF_SIZE):
        term, z = values[i], (x[i] - center) / width
        for p in range(MOMENT_COUNT):
            sums[p] += term
            term *= z
    out.start, out.stop, out.center, out.width = start, start + LEAF_SIZE, center, width
    for p in range(MOMENT_COUNT):
        out.sums[p] = sums[p]


cdef void merge_moments(
    const double* x, const Moments* first, const Moments* second, Moments* out
) noexcept nogil:
    """Write the moments of two adjacent ranges, in either order, to `out`."""
    cdef double weight = get_weight(first) + get_weight(second)
    cdef int p
    if get_weight(second) > get_weight(first):
        first, second = second, first
    out.start, out.stop = min(first.start, second.start), max(first.stop, second.stop)
    out.width = x[out.stop - 1] - x[out.start]
    out.center = first.center
    if weight:
        out.center += (second.center - first.center) * (get_weight(second) / weight)
    for p in range(MOMENT_COUNT):
        out.sums[p] = create_pair(0, 0)
    _add_shifted_moments(first, out)
    _add_shifted_moments(second, out)


cdef inline void _add_shifted_moments(const Moments* moments, Moments* out) noexcept nogil:
    """Add `moments` in the coordinate of `out`, ratio·z + shift, by the binomial theorem."""
    cdef double ratio = moments.width / out.width, power = 1
    cdef double shift = (moments.center - out.center) / out.width
    cdef pair[MOMENT_COUNT] sums
    cdef int p, step
    for p in range(MOMENT_COUNT):
        sums[p] = moments.sums[p] * power
        power *= ratio
    # The compiler unrolls only constant bounds. It then removes the unused updates.
    for step in range(MOMENT_COUNT):
        out.sums[step] += sums[0]
        for p in range(MOMENT_COUNT - 1):
            sums[p] = sums[p + 1] + shift * sums[p]
