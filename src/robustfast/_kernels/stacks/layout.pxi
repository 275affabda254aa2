"""Reads the slices of a float array of any strides and byte order, and of its mask."""

cdef enum:
    MAX_AXIS_COUNT = 64  # NumPy's limit.
    TILE_WIDTH = 16  # A cache line of float32 values.
    COPY_BLOCK_SIZE = 64
    # In bytes. A stack has more concurrent streams than the hardware prefetcher follows.
    PREFETCH_DISTANCE = 512

# The byte offsets of an element in the values and in the mask.
cdef struct Offset:
    Py_ssize_t value, mask

# Axes that are indexed together in C order. There is at least one.
cdef struct AxisGroup:
    int last_axis
    Py_ssize_t size
    Py_ssize_t[MAX_AXIS_COUNT] shape
    Offset[MAX_AXIS_COUNT] strides

cdef struct Stack:
    const char* values
    const char* mask  # NULL if no value is masked.
    bint is_float32, is_swapped
    bint is_native  # The values are aligned and have the machine's byte order.
    Py_ssize_t item_size
    AxisGroup slices, points  # The axes that the result keeps, and those that are reduced.
    double max_magnitude  # A value is invalid if it is NaN or has a greater magnitude.


cdef void _describe_stack(
    Stack* stack, cnp.ndarray values, cnp.ndarray mask, int kept_axis_count
) noexcept:
    stack.values = cnp.PyArray_BYTES(values)
    stack.mask = NULL if mask is None else cnp.PyArray_BYTES(mask)
    stack.item_size = cnp.PyArray_ITEMSIZE(values)
    stack.is_float32 = stack.item_size == sizeof(float)
    stack.is_swapped = cnp.PyArray_ISBYTESWAPPED(values)
    stack.is_native = cnp.PyArray_ISBEHAVED_RO(values)
    _merge_axes(&stack.slices, values, mask, 0, kept_axis_count)
    _merge_axes(&stack.points, values, mask, kept_axis_count, values.ndim)


cdef void _merge_axes(
    AxisGroup* group, cnp.ndarray values, cnp.ndarray mask, int first_axis, int stop_axis
) noexcept:
    """Describe a range of axes, and merge the neighbors that one stride can address."""
    cdef int last = 0, axis
    cdef Py_ssize_t length
    cdef Offset stride
    group.size, group.shape[0], group.strides[0] = 1, 1, Offset(0, 0)
    for axis in range(first_axis, stop_axis):
        length = values.shape[axis]
        stride = Offset(values.strides[axis], 0 if mask is None else mask.strides[axis])
        if length == 1:
            continue
        if group.size > 1 and (
            group.strides[last].value != length * stride.value
            or group.strides[last].mask != length * stride.mask
        ):
            last += 1
            group.shape[last] = 1
        group.size *= length
        group.shape[last] *= length
        group.strides[last] = stride
    group.last_axis = last


cdef inline Py_ssize_t _locate_run(
    const AxisGroup* group, Py_ssize_t index, Offset* offset
) noexcept nogil:
    """Write the offset of `index`. Return the number of elements from it to the last axis' end."""
    cdef Py_ssize_t run_length = 0, coordinate
    cdef int axis
    offset[0] = Offset(0, 0)
    for axis in range(group.last_axis, -1, -1):
        coordinate = index
        if axis:
            coordinate, index = index % group.shape[axis], index // group.shape[axis]
        if axis == group.last_axis:
            run_length = group.shape[axis] - coordinate
        offset.value += coordinate * group.strides[axis].value
        offset.mask += coordinate * group.strides[axis].mask
    return run_length


cdef inline bint _is_contiguous(const Stack* stack, const AxisGroup* group) noexcept nogil:
    return stack.is_native and group.strides[group.last_axis].value == stack.item_size


cdef inline double _read_value(
    const char* address, bint is_float32, bint is_swapped
) noexcept nogil:
    cdef uint32_t float_bits
    cdef uint64_t double_bits
    if is_float32:
        memcpy(&float_bits, address, sizeof(float))
        float_bits = swap_bytes_32(float_bits) if is_swapped else float_bits
        return (<float*>&float_bits)[0]
    memcpy(&double_bits, address, sizeof(double))
    double_bits = swap_bytes_64(double_bits) if is_swapped else double_bits
    return (<double*>&double_bits)[0]


cdef inline void _copy_run(
    const Stack* stack, const AxisGroup* group, Py_ssize_t offset, Py_ssize_t length, double* out
) noexcept nogil:
    """Copy `length` values along the last axis of `group`, from the byte `offset`."""
    cdef const char* source = stack.values + offset
    cdef Py_ssize_t stride = group.strides[group.last_axis].value, i = 0
    cdef VectorView run = VectorView(source, length, stack.is_float32)
    cdef bint is_swapped = stack.is_swapped
    if _is_contiguous(stack, group):
        while i + LANES <= length:
            prefetch(source + i * stride + PREFETCH_DISTANCE)
            store(out + i, load_vector_at(run, i))
            i += LANES
    for i in range(i, length):
        out[i] = _read_value(source + i * stride, run.is_float32, is_swapped)


cdef inline void _mask_run(
    const Stack* stack, const AxisGroup* group, Py_ssize_t offset, Py_ssize_t length, double* out,
    double* masked_counts,
) noexcept nogil:
    """Replace the masked values of a run by +∞, and increment their entries of `masked_counts`."""
    cdef const char* mask = stack.mask + offset
    cdef Py_ssize_t stride = group.strides[group.last_axis].mask, i
    cdef bint is_masked
    for i in range(length):  # Without branches, the loop is vectorized.
        is_masked = mask[i * stride] != 0
        out[i] = INFINITY if is_masked else out[i]
        masked_counts[i] += is_masked


cdef inline vec _replace_invalid(
    const Stack* stack, double* values, Py_ssize_t count, Py_ssize_t stride
) noexcept nogil:
    """Replace the invalid values of `count` vectors by +∞, and return their counts by lane."""
    cdef vec limit = broadcast(stack.max_magnitude), zero = broadcast(0), invalid_counts = zero, v
    cdef Py_ssize_t i
    for i in range(count):
        v = load_double(values + i * stride)
        invalid_counts += select_at_most(vec_abs(v), limit, zero, broadcast(1))
        store(values + i * stride, select_at_most(vec_abs(v), limit, v, broadcast(INFINITY)))
    return invalid_counts


cdef inline vec _exclude_masked(
    const Stack* stack, vec invalid_counts, vec masked_counts
) noexcept nogil:
    """Correct `_replace_invalid`, which counts the masked values too if +∞ is invalid."""
    return invalid_counts - masked_counts if stack.max_magnitude < INFINITY else invalid_counts


cdef inline bint _copy_full_tile(
    const char* source, const Offset* point_offsets, Py_ssize_t n, bint is_float32, double* tile
) noexcept nogil:
    """Copy TILE_WIDTH adjacent slices, and return whether all values are finite."""
    cdef VectorView row = VectorView(NULL, TILE_WIDTH, is_float32)
    cdef vec checks = broadcast(0), row_checks, v
    cdef Py_ssize_t i, j
    for i in range(n):
        row.data, row_checks = source + point_offsets[i].value, broadcast(-0.0)
        for j from 0 <= j < TILE_WIDTH * (4 if is_float32 else 8) by CACHE_LINE_SIZE:
            prefetch(<const char*>row.data + PREFETCH_DISTANCE + j)
        for j from 0 <= j < TILE_WIDTH by LANES:
            v = load_vector_at(row, j)
            store(tile + i * TILE_WIDTH + j, v)
            row_checks += v
        checks += 0 * row_checks  # This is NaN if a value is not finite.
    return reduce_sum(checks) == 0


cdef inline void _load_tile(
    const Stack* stack, const Offset* point_offsets, Py_ssize_t first_slice,
    Py_ssize_t slice_count, double* tile, double* masked_counts, double* invalid_counts,
) noexcept nogil:
    """Copy slices to the columns of the row-major `tile`, and count their missing values.

    The columns from `slice_count` on become 0.
    """
    cdef Py_ssize_t n = stack.points.size, column = 0, length, i
    cdef Offset offset
    cdef const char* source
    cdef bint is_finite = False
    fill(masked_counts, 0, TILE_WIDTH)
    fill(invalid_counts, 0, TILE_WIDTH)
    if slice_count < TILE_WIDTH:
        fill(tile, 0, n * TILE_WIDTH)
    while column < slice_count:
        length = _locate_run(&stack.slices, first_slice + column, &offset)
        length, source = min(length, slice_count - column), stack.values + offset.value
        if length < TILE_WIDTH or not _is_contiguous(stack, &stack.slices):
            for i in range(n):
                _copy_run(
                    stack, &stack.slices, offset.value + point_offsets[i].value, length,
                    tile + i * TILE_WIDTH + column,
                )
        elif stack.is_float32:  # A constant flag makes the compiler specialize the loop.
            is_finite = _copy_full_tile(source, point_offsets, n, is_float32=True, tile=tile)
        else:
            is_finite = _copy_full_tile(source, point_offsets, n, is_float32=False, tile=tile)
        for i in range(n if stack.mask else 0):
            _mask_run(
                stack, &stack.slices, offset.mask + point_offsets[i].mask, length,
                tile + i * TILE_WIDTH + column, masked_counts + column,
            )
        column += length
    if stack.mask or not is_finite:
        for i from 0 <= i < TILE_WIDTH by LANES:
            store(invalid_counts + i, _replace_invalid(stack, tile + i, n, TILE_WIDTH))


cdef struct SliceCopyArgs:
    const Stack* stack
    Offset offset
    double* out  # It has LANES elements of padding.


cdef void _copy_slice_chunk(void* raw_args, Chunk chunk) noexcept nogil:
    """Copy part of a long slice. The two sums count its masked and its invalid values."""
    cdef const SliceCopyArgs* args = <SliceCopyArgs*>raw_args
    cdef const Stack* stack = args.stack
    cdef double[COPY_BLOCK_SIZE] masked_counts
    cdef Py_ssize_t i = chunk.start, length, vector_count
    cdef Offset offset
    fill(masked_counts, 0, COPY_BLOCK_SIZE)
    while i < chunk.stop:
        length = min(_locate_run(&stack.points, i, &offset), chunk.stop - i, COPY_BLOCK_SIZE)
        _copy_run(stack, &stack.points, args.offset.value + offset.value, length, args.out + i)
        if stack.mask:
            _mask_run(
                stack, &stack.points, args.offset.mask + offset.mask, length, args.out + i,
                masked_counts,
            )
        i += length
    # Only the last chunk can end inside a vector.
    vector_count = round_up(chunk.stop - chunk.start, LANES) // LANES
    fill(args.out + chunk.stop, 0, chunk.start + vector_count * LANES - chunk.stop)
    for i in range(COPY_BLOCK_SIZE if stack.mask else 0):
        chunk.sums[0] += masked_counts[i]
    chunk.sums[1] = reduce_sum(_replace_invalid(stack, args.out + chunk.start, vector_count, LANES))
