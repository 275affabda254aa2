"""The allocator: a stack of heap blocks, which acquires the GIL only to raise MemoryError."""

from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.string cimport memset

cdef extern from * nogil:
    """
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #else
    #define ASAN_POISON_MEMORY_REGION(start, size)
    #endif
    #ifdef __linux__
    #include <sys/mman.h>
    #define ADVISE_HUGE_PAGES(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define ADVISE_HUGE_PAGES(start, size)
    #endif
    """
    void poison_memory "ASAN_POISON_MEMORY_REGION"(const void* start, size_t size)
    void advise_huge_pages "ADVISE_HUGE_PAGES"(void* start, size_t size)

cdef enum:
    # The padding holds the header, aligns the data and keeps other data out of its last cache line.
    BLOCK_PADDING_SIZE = 2 * CACHE_LINE_SIZE
    MEMORY_PAGE_SIZE = 4096
    MIN_HUGE_BLOCK_SIZE = 4 << 20  # From this size, huge pages avoid most page faults.
    INITIAL_BLOCK_SIZE = 8 << 20

# glibc retains freed memory up to twice the largest block that has been freed. Without this block,
# which is never touched, page faults can take half the time of each mid-size fit.
PyMem_RawFree(PyMem_RawMalloc(INITIAL_BLOCK_SIZE))


cdef void* allocate_bytes(Workspace* workspace, Py_ssize_t byte_count) except NULL nogil:
    return _push_block(&workspace.last_block, byte_count)


cdef void* allocate_struct(Workspace* workspace, Py_ssize_t byte_count) except NULL nogil:
    return memset(allocate_bytes(workspace, byte_count), 0, byte_count)


cdef double* allocate_doubles(Workspace* workspace, Py_ssize_t n) except NULL nogil:
    return <double*>allocate_bytes(workspace, n * sizeof(double))


cdef double* allocate_zeros(Workspace* workspace, Py_ssize_t n) except NULL nogil:
    return <double*>allocate_struct(workspace, n * sizeof(double))


cdef Py_ssize_t* allocate_indices(Workspace* workspace, Py_ssize_t n) except NULL nogil:
    return <Py_ssize_t*>allocate_bytes(workspace, n * sizeof(Py_ssize_t))


cdef void release_blocks(Workspace* workspace, MemoryBlock* mark) noexcept nogil:
    cdef MemoryBlock* block
    while workspace.last_block != mark:
        block, workspace.last_block = workspace.last_block, workspace.last_block.previous
        PyMem_RawFree(block)


cdef void _free_buffer(Workspace* workspace) noexcept nogil:
    PyMem_RawFree(workspace.buffer_block)
    workspace.buffer_block, workspace.buffer_size = NULL, 0


cdef void* _push_block(MemoryBlock** top, Py_ssize_t byte_count) except NULL nogil:
    cdef char* start = <char*>PyMem_RawMalloc(<size_t>byte_count + BLOCK_PADDING_SIZE)
    if not start:
        with gil:
            raise MemoryError(f"Unable to allocate {byte_count} bytes.")
    cdef MemoryBlock* block = <MemoryBlock*>start
    cdef size_t offset = CACHE_LINE_SIZE - <size_t>start % CACHE_LINE_SIZE
    cdef size_t page_offset = MEMORY_PAGE_SIZE - <size_t>start % MEMORY_PAGE_SIZE
    if byte_count >= MIN_HUGE_BLOCK_SIZE:
        advise_huge_pages(start + page_offset, byte_count - page_offset)
    block.previous, top[0] = top[0], block
    poison_memory(block + 1, offset - sizeof(MemoryBlock))
    poison_memory(start + offset + byte_count, BLOCK_PADDING_SIZE - offset)
    return start + offset
