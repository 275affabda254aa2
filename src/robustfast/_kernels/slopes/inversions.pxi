"""Counts and samples the inversions of a permutation.

A count tree holds the values seen so far. It has one bit per value, in 64-bit words, under a 16-way
tree in which entry k of a node counts the values in the children after child k. An insertion is one
SIMD addition per level.

The permutation is split into parts, a few for each thread. The tree of a part starts with the
values of all parts before it, so the results do not depend on the split.
"""

from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset

from robustfast._kernels.core cimport parallel_for
from robustfast._kernels.core.random cimport hash_to_uniform

cdef extern from *:
    """
    typedef int node_counts __attribute__((vector_size(64), aligned(8)));
    static const int ONES_THEN_ZEROS[32] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    static inline void increment_entries_before(int *node, unsigned child) {
        node_counts ones;
        __builtin_memcpy(&ones, ONES_THEN_ZEROS + 16 - child, 64);
        *(node_counts *)node += ones;
    }
    """
    void increment_entries_before(int32_t* node, unsigned child) nogil
    int popcount "__builtin_popcountll"(uint64_t bits) nogil

cdef enum:
    MAX_TREE_LEVELS = 7  # 64 · 16⁷ values exceed the length of any series.
    MAX_PART_COUNT = 32
    PARTS_PER_THREAD = 2  # The parts differ in their inversions, and so in their work.
    MIN_PART_SIZE = 1024  # A smaller part does not amortize the wake-up of a thread.

cdef struct CountTree:
    uint64_t* bits
    int32_t* levels[MAX_TREE_LEVELS]  # From the leaves to the root.
    int level_count

cdef struct Permutation:
    int32_t* order
    int32_t* inversion_counts  # For each index, the number of greater values before it.
    Py_ssize_t n, part_count
    Py_ssize_t* part_offsets   # For each part, the number of inversions in the parts before it.
    double* tree_memory
    int thread_count

cdef struct InversionSampleArgs:
    const Permutation* permutation
    Py_ssize_t max_sample_size, sample_size
    double stride
    int32_t* pairs


cdef inline Py_ssize_t _get_max_part_count(Py_ssize_t n) noexcept nogil:
    return max(1, min(MAX_PART_COUNT, n // MIN_PART_SIZE))


cdef inline Py_ssize_t _get_tree_size(Py_ssize_t n) noexcept nogil:
    return 8 * (n // 256 + 2 * MAX_TREE_LEVELS)


cdef Py_ssize_t get_tree_memory_size(Py_ssize_t n) noexcept nogil:
    """Return the size, in doubles, of the count trees of all parts."""
    return _get_max_part_count(n) * _get_tree_size(n)


cdef inline Py_ssize_t get_part_start(
    const Permutation* permutation, Py_ssize_t part
) noexcept nogil:
    return part * permutation.n // permutation.part_count


cdef inline uint64_t* _get_part_bits(
    const Permutation* permutation, Py_ssize_t part
) noexcept nogil:
    return <uint64_t*>permutation.tree_memory + part * _get_tree_size(permutation.n)


cdef void mark_preceding_values(const Permutation* permutation) noexcept nogil:
    """Set the bits of each part's tree to the values of the parts before it."""
    cdef Py_ssize_t part_count = permutation.part_count
    parallel_for(_mark_previous_part, <void*>permutation, part_count, permutation.thread_count)
    if part_count > 2:
        parallel_for(_accumulate_bits, <void*>permutation, part_count, permutation.thread_count)


cdef void _mark_previous_part(void* raw_args, Py_ssize_t part) noexcept nogil:
    cdef Permutation permutation = (<Permutation*>raw_args)[0]
    cdef uint64_t* bits = _get_part_bits(&permutation, part)
    cdef Py_ssize_t start = get_part_start(&permutation, max(0, part - 1)), k
    memset(bits, 0, _get_tree_size(permutation.n) * sizeof(double))
    for k in range(start, get_part_start(&permutation, part)):
        bits[permutation.order[k] >> 6] |= <uint64_t>1 << (permutation.order[k] & 63)


cdef void _accumulate_bits(void* raw_args, Py_ssize_t segment) noexcept nogil:
    """Take the running union over the parts, in one of `part_count` segments of the words."""
    cdef Permutation permutation = (<Permutation*>raw_args)[0]
    cdef Py_ssize_t word_count = (permutation.n >> 6) + 1, part_count = permutation.part_count
    cdef Py_ssize_t start = segment * word_count // part_count, part, k
    cdef Py_ssize_t stop = (segment + 1) * word_count // part_count
    for part in range(2, part_count):
        previous, bits = _get_part_bits(&permutation, part - 1), _get_part_bits(&permutation, part)
        for k in range(start, stop):
            bits[k] |= previous[k]


cdef inline CountTree _create_count_tree(
    const Permutation* permutation, Py_ssize_t part
) noexcept nogil:
    """Build the tree of `part` on the bits from `mark_preceding_values`."""
    cdef CountTree tree
    cdef Py_ssize_t entry_count = (permutation.n >> 6) + 1, node, k
    cdef int32_t total
    tree.bits, tree.level_count = _get_part_bits(permutation, part), 0
    cdef int32_t* entries = <int32_t*>(tree.bits + ((entry_count + 7) & ~7))
    for k in range(entry_count):
        entries[k] = popcount(tree.bits[k])
    while entry_count > 1:  # On entry, `entries` holds the number of values in each child.
        tree.levels[tree.level_count] = entries
        tree.level_count += 1
        entry_count = (entry_count + 15) >> 4
        for node in range(entry_count):
            total = 0
            for k in reversed(range(16 * node, 16 * node + 16)):
                entries[k], total = total, total + entries[k]
            entries[16 * entry_count + node] = total
        entries += 16 * entry_count
    return tree


cdef inline int32_t _insert_value(const CountTree* tree, unsigned value) noexcept nogil:
    """Insert `value`, and return the number of greater values in the tree."""
    cdef unsigned index = value >> 6
    cdef int32_t greater_count = popcount(tree.bits[index] >> (value & 63))
    cdef int level
    tree.bits[index] |= <uint64_t>1 << (value & 63)
    for level in range(tree.level_count):
        greater_count += tree.levels[level][index]
        increment_entries_before(tree.levels[level] + (index & ~15U), index & 15)
        index >>= 4
    return greater_count


cdef inline int32_t _find_value(const CountTree* tree, int32_t greater_count) noexcept nogil:
    """Return the value in the tree that has `greater_count` greater ones."""
    cdef Py_ssize_t index = 0
    cdef const int32_t* node
    cdef int level, child, k, width, upper_count, bit_index = 0
    for level in reversed(range(tree.level_count)):
        node, child = tree.levels[level] + 16 * index, 0
        for k in range(16):
            child += node[k] > greater_count
        greater_count -= node[child]
        index = 16 * index + child
    for k in range(6):  # A binary search within the 64-bit word.
        width = 32 >> k
        upper_count = popcount(tree.bits[index] >> (bit_index + width))
        bit_index += width if upper_count > greater_count else 0
    return 64 * index + bit_index


cdef Py_ssize_t count_inversions(Permutation* permutation, int thread_count) noexcept nogil:
    """Split the first n values of `order` into parts, write their counts, and return the sum."""
    cdef Py_ssize_t part, part_count = 1 if thread_count == 1 else min(
        PARTS_PER_THREAD * thread_count, _get_max_part_count(permutation.n)
    )
    permutation.thread_count = thread_count
    permutation.part_count, permutation.part_offsets[0] = part_count, 0
    mark_preceding_values(permutation)
    parallel_for(_count_part_inversions, permutation, part_count, permutation.thread_count)
    for part in range(part_count):
        permutation.part_offsets[part + 1] += permutation.part_offsets[part]
    return permutation.part_offsets[part_count]


cdef void _count_part_inversions(void* raw_args, Py_ssize_t part) noexcept nogil:
    cdef Permutation permutation = (<Permutation*>raw_args)[0]
    cdef CountTree tree = _create_count_tree(&permutation, part)
    cdef Py_ssize_t total = 0, k
    for k in range(get_part_start(&permutation, part), get_part_start(&permutation, part + 1)):
        permutation.inversion_counts[k] = _insert_value(&tree, permutation.order[k])
        total += permutation.inversion_counts[k]
    permutation.part_offsets[part + 1] = total


cdef Py_ssize_t sample_inversions(
    const Permutation* permutation, double stride, Py_ssize_t max_sample_size, int32_t* pairs
) noexcept nogil:
    """Draw one of every `stride` inversions into `pairs`, as two values. Return the sample size."""
    cdef InversionSampleArgs args = InversionSampleArgs(
        permutation=permutation, max_sample_size=max_sample_size, sample_size=0, stride=stride,
        pairs=pairs,
    )
    mark_preceding_values(permutation)
    parallel_for(_sample_part, &args, permutation.part_count, permutation.thread_count)
    return args.sample_size


cdef inline Py_ssize_t draw_from_stratum(Py_ssize_t stratum, double stride) noexcept nogil:
    """Return a pseudorandom index among the `stride` indices of `stratum`."""
    return <Py_ssize_t>((stratum + hash_to_uniform(stratum)) * stride)


cdef Py_ssize_t find_first_stratum(Py_ssize_t index, double stride) noexcept nogil:
    """Return the first stratum whose draw is at least `index`."""
    cdef Py_ssize_t stratum = max(0, <Py_ssize_t>(index / stride) - 2)
    while draw_from_stratum(stratum, stride) < index:
        stratum += 1
    return stratum


cdef void _sample_part(void* raw_args, Py_ssize_t part) noexcept nogil:
    cdef InversionSampleArgs args = (<InversionSampleArgs*>raw_args)[0]
    cdef Permutation permutation = args.permutation[0]
    cdef CountTree tree = _create_count_tree(&permutation, part)
    cdef Py_ssize_t previous_count = permutation.part_offsets[part], next_count, k
    cdef Py_ssize_t stratum = find_first_stratum(previous_count, args.stride)
    cdef Py_ssize_t target = draw_from_stratum(stratum, args.stride)
    for k in range(get_part_start(&permutation, part), get_part_start(&permutation, part + 1)):
        next_count = previous_count + permutation.inversion_counts[k]
        while target < next_count and stratum < args.max_sample_size:
            args.pairs[2 * stratum] = permutation.order[k]
            args.pairs[2 * stratum + 1] = _find_value(&tree, target - previous_count)
            stratum += 1
            target = draw_from_stratum(stratum, args.stride)
        previous_count = next_count
        _insert_value(&tree, permutation.order[k])
    if part == permutation.part_count - 1:
        (<InversionSampleArgs*>raw_args).sample_size = min(stratum, args.max_sample_size)


cdef void resume_insertion_sort(
    const Permutation* permutation, Py_ssize_t part, int32_t* sorted_prefix
) noexcept nogil:
    """Write the values that an insertion sort has placed before `part`, and that the part moves.

    They are no more than the part's inversions. This requires `mark_preceding_values`.
    """
    cdef CountTree tree = _create_count_tree(permutation, part)
    cdef Py_ssize_t start = get_part_start(permutation, part), first_moved = start, k
    for k in range(start, get_part_start(permutation, part + 1)):
        first_moved = min(first_moved, k - permutation.inversion_counts[k])
    for k in range(first_moved, start):
        sorted_prefix[k] = _find_value(&tree, start - 1 - k)
