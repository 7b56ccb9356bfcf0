# cython: language_level=3, boundscheck=False, wraparound=False
"""The binding of src/: packs descriptions into its structs, and runs a planned program."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.string cimport memcmp, memset
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    cnp.npy_intp PyArray_CountNonzero(cnp.ndarray array) except -1

cdef extern from "Python.h":
    int PyErr_CheckSignals()

cdef extern from "program.h" nogil:
    cpdef enum:
        BX_FLOOR, BX_CEILING, BX_TOWARD_ZERO, BX_TO_ODD, BX_TIES_UP, BX_TIES_DOWN, BX_TIES_AWAY
        BX_TIES_TOWARD_ZERO, BX_TIES_EVEN
        BX_WRAP, BX_SATURATE, BX_SATURATE_TO_ZERO
        BX_ADD, BX_SUBTRACT, BX_MULTIPLY, BX_MULTIPLY_NARROW, BX_DIVIDE, BX_MINIMUM, BX_MAXIMUM
        BX_SHIFT_LEFT, BX_SHIFT_RIGHT, BX_FIT, BX_SELECT_NEGATIVE, BX_DIFFERS, BX_BIT_LENGTH
        BX_RANDOM_BITS, BX_TO_INTEGER, BX_TO_FLOAT32, BX_TO_FLOAT32_NARROW, BX_TO_FLOAT64
        BX_ROUND_TO_FLOAT32, BX_FLOAT_ADD, BX_FLOAT_MULTIPLY, BX_FLOAT_DIVIDE, BX_IS_NAN, BX_LOOKUP
        BX_COUNT, BX_DITHER, BX_RESCALE_UNSCALED
        BX_BASE_CONSTANTS, BX_BASE_REGISTERS, BX_BASE_INPUTS, BX_FLOAT_MINIMUM, BX_FLOAT_MAXIMUM, BX_FUSED_FLOAT32, BX_FUSED_FLOAT64
        BX_MAX_RANK, BX_MAX_SUM_STAGES, BX_MAX_THREADS, BX_STRIP, BX_TILE_ROWS, BX_TILE, BX_NARROW_FLOAT_LIMIT
        BX_SLOT_CONSTANTS, BX_SLOT_ARENA, BX_SLOT_COUNTERS, BX_SLOT_ARRAYS
        BX_INT8, BX_UINT8, BX_INT16, BX_UINT16, BX_INT32, BX_UINT32, BX_INT64, BX_FLOAT32, BX_FLOAT64
        BX_MAP_COPY, BX_MAP_TABLE, BX_MAP_STEPS, BX_MAP_ESTIMATE
        BX_REDUCTION_BY_WINDOWS, BX_REDUCTION_BY_AXES, BX_REDUCTION_TRANSPOSED
        BX_REDUCE_SUM, BX_REDUCE_WIDE_SUM, BX_REDUCE_MAXIMUM, BX_REDUCE_ARG_MAX
        BX_FINISH_STEPS, BX_FINISH_RESCALE, BX_FINISH_NOTHING
        BX_CONVERT, BX_RESCALE, BX_RESCALE_PLAIN, BX_RESCALE_CORRECTED, BX_RESCALE_FLOAT32, BX_RESCALE_FLOAT64
        BX_SUM_BYTES, BX_SUM_WORDS, BX_SUM_SATURATING, BX_SUM_COUNTING, BX_SUM_ORDERED
        BX_SUM_WINOGRAD, BX_SUM_WIDE, BX_RESCALE_SIGNED, BX_NO_BYTES, BX_UNSIGNED_BYTES, BX_SIGNED_BYTES
        BX_STAGED_CHANNELS, BX_WINOGRAD_POSITIONS, BX_WINOGRAD_DEPTH
        BX_MAP, BX_REDUCTION, BX_CONVOLUTION, BX_PRIMITIVE_KINDS

    ctypedef struct bx_place:
        int64_t slot
        uintptr_t offset

    ctypedef struct bx_source:
        int64_t base, row_stride, strip_size
        uintptr_t offset

    ctypedef struct bx_instruction:
        int64_t operation, mode, narrow, result, table_length
        bx_source a, b, c
        uintptr_t table

    ctypedef struct bx_steps:
        uintptr_t instructions
        int64_t length, position_register, narrow_inputs, narrow_result, last_form
        uintptr_t last_rescales
        bx_source result

    ctypedef struct bx_view:
        bx_place place
        int64_t type, item_size, contiguous, reach
        int64_t strides[BX_MAX_RANK]
        bx_place indices[BX_MAX_RANK]

    ctypedef struct bx_map:
        int64_t method, rank, size, task_size, run_size, input_count
        int64_t shape[BX_MAX_RANK]
        uintptr_t inputs, table
        bx_view output
        bx_steps steps

    ctypedef struct bx_window:
        int64_t batch, height, width, channels, output_height, output_width
        int64_t span_height, span_width, stride_height, stride_width, pad_top, pad_left

    ctypedef struct bx_reduction:
        int64_t method, reducer, type, item_size, output_item_size, neutral, lines_per_task
        bx_place input, output
        bx_window window

    ctypedef struct bx_sum_stage:
        int64_t low, high, overflow, products

    ctypedef struct bx_ordered_sum:
        uintptr_t taps
        int64_t lanes, skips_padding, order_free, input_addend, stage_count, overflow_counter
        bx_steps product_steps
        bx_sum_stage stages[BX_MAX_SUM_STAGES]

    ctypedef struct bx_winograd:
        uintptr_t pieces
        int64_t piece_count, position_pitch, transformed_at, sums_at

    ctypedef struct bx_convolution:
        bx_place input, output, accumulators, weights
        bx_window window
        int64_t depthwise, output_channels, output_type, output_item_size, accumulator_item_size
        int64_t input_item_size, input_flip, input_centre
        int64_t staged_width, staged_item_size, staged_span, interleave_pitch, staged_row_step
        int64_t sum, unit_count, image_weights, low, high, wrap_shift, finish, rescale_form
        uintptr_t padding_row, unit_offsets, unit_checks, first_bias, last_bias, rescales, strips
        bx_ordered_sum ordered
        bx_steps steps
        int64_t strip_count, strips_per_task, band_rows, bands, strip_blocks, staged_at
        int64_t staged_channels, segment_count, widens_weights, may_join_strips, totals_at
        uintptr_t corners, segments, weight_centres
        bx_winograd winograd

    ctypedef struct bx_primitive:
        int64_t kind, tasks, worth_threads
        uintptr_t description

    ctypedef struct bx_path:
        const char *name
        int byte_inputs
        int64_t (*multiply_in_registers)(int64_t rounds, int32_t *sink) noexcept

    ctypedef struct bx_program:
        const bx_path *path
        const bx_primitive *primitives
        int64_t primitive_count, scratch_size, arena_size, slot_count
        const int64_t *slot_strides

    const bx_path *bx_available_path(int index)
    int64_t bx_worker_size(const bx_program *program)
    int bx_run(const bx_program *program, char **slots, int64_t stimuli, int threads, char *workspace,
               int (*wants_stop)() noexcept nogil) except -1


cdef int signal_raised() noexcept with gil:
    """Runs Python's signal handlers. What one raises stays set, and bx_run's caller passes it on."""
    return PyErr_CheckSignals()


def paths():
    """The bytes that each path of this machine multiplies, by name, the slowest path first."""
    found = {}
    while bx_available_path(len(found)) != NULL:
        path = bx_available_path(len(found))
        found[path.name.decode()] = path.byte_inputs
    return found


def multiply_in_registers(path, int64_t rounds):
    """Runs a path's dot-product instruction alone, and gives the number of products."""
    cdef int32_t[BX_STRIP] sink
    memset(sink, 1, sizeof(sink))
    return bx_available_path(list(paths()).index(path)).multiply_in_registers(rounds, sink)


def address_of(cnp.ndarray array):
    return <uintptr_t>cnp.PyArray_DATA(array)


def pack_instruction(bx_instruction fields):
    return (<char *>&fields)[:sizeof(fields)]


def pack_view(bx_view fields):
    return (<char *>&fields)[:sizeof(fields)]


def pack_map(bx_map fields):
    return (<char *>&fields)[:sizeof(fields)]


def pack_reduction(bx_reduction fields):
    return (<char *>&fields)[:sizeof(fields)]


def pack_convolution(bx_convolution fields):
    return (<char *>&fields)[:sizeof(fields)]


def pack_primitive(bx_primitive fields):
    return (<char *>&fields)[:sizeof(fields)]


cpdef cnp.ndarray new_array(cnp.ndarray template):
    """A dense array of that shape and type, not filled. A large one starts a cache line, so stores split none."""
    cdef cnp.npy_intp size = cnp.PyArray_NBYTES(template) + 64
    if size < 1 << 14:
        return cnp.PyArray_SimpleNew(template.ndim, template.shape, cnp.PyArray_TYPE(template))
    cdef cnp.ndarray spare = cnp.PyArray_SimpleNew(1, &size, cnp.NPY_UINT8)
    cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(
        template.ndim, template.shape, cnp.PyArray_TYPE(template), aligned_start(spare))
    cnp.set_array_base(array, spare)
    return array


cdef char *aligned_start(cnp.ndarray spare):
    return <char *>((<uintptr_t>cnp.PyArray_BYTES(spare) + 63) & ~<uintptr_t>63)


cdef bint fits(object candidate, cnp.ndarray template, int64_t stimuli, bint stacked):
    if not cnp.PyArray_CheckExact(candidate):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>candidate
    cdef int rank = cnp.PyArray_NDIM(template)
    return (
        cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyArray_EquivArrTypes(array, template)
        and cnp.PyArray_NDIM(array) == rank + stacked
        and (not stacked or cnp.PyArray_DIM(array, 0) == stimuli)
        and (rank == 0 or memcmp(array.shape + stacked, template.shape, rank * sizeof(cnp.npy_intp)) == 0)
    )


cdef int64_t now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec * <int64_t>1000000000 + time.tv_nsec


cdef int run_timed(bx_program program, char **slots, int threads, char *workspace, int64_t *times) except -1 nogil:
    """One stimulus, a primitive at a time. The workspace carries the arena from each to the next."""
    cdef int64_t index, start, count = program.primitive_count
    program.primitive_count = 1
    for index in range(count):
        start = now()
        bx_run(&program, slots, 1, threads, workspace, signal_raised)
        times[index] = now() - start
        program.primitives += 1
    return 0


cdef class Runner:
    """Runs a planned program with the GIL released. Any number of threads may call it at once."""

    cdef bx_program program
    cdef int threads
    cdef cnp.npy_intp workspace_size
    cdef tuple inputs, outputs
    cdef object keep_alive
    cdef cnp.ndarray idle_workspace, clock

    def __init__(self, path, uintptr_t primitives, primitive_count, scratch_size, arena_size, tuple inputs,
                 tuple outputs, cnp.ndarray slot_strides, threads, keep_alive):
        """`inputs` and `outputs` are arrays that stand for a shape and a type."""
        self.program = bx_program(
            bx_available_path(list(paths()).index(path)), <bx_primitive *>primitives, primitive_count,
            scratch_size, arena_size, len(slot_strides), <int64_t *>cnp.PyArray_DATA(slot_strides))
        self.threads = threads
        self.workspace_size = threads * bx_worker_size(&self.program) + 64
        self.inputs, self.outputs = inputs, outputs
        self.keep_alive = keep_alive, slot_strides

    def start_clock(self):
        """An array in which each later run of one stimulus leaves every primitive's nanoseconds."""
        cdef cnp.npy_intp count = self.program.primitive_count
        self.clock = cnp.PyArray_ZEROS(1, &count, cnp.NPY_INT64, 0)
        return self.clock

    def run(self, tuple inputs):
        """One stimulus's outputs. None if an input is no dense array of its kind, or if anything was counted."""
        cdef cnp.npy_intp counter_count = self.program.slot_strides[BX_SLOT_COUNTERS] // 8
        if counter_count == 0:
            return self.execute(inputs, None, None, 1, False)
        cdef cnp.ndarray counters = cnp.PyArray_ZEROS(1, &counter_count, cnp.NPY_INT64, 0)
        outputs = self.execute(inputs, None, counters, 1, False)
        return None if PyArray_CountNonzero(counters) else outputs

    def run_into(self, tuple inputs, list outputs, cnp.ndarray counters, int64_t stimuli):
        """Fills `outputs` and adds to `counters`; every array has a leading axis of `stimuli`."""
        counter_bytes = stimuli * self.program.slot_strides[BX_SLOT_COUNTERS]
        if not cnp.PyArray_ISCARRAY(counters) or cnp.PyArray_NBYTES(counters) != counter_bytes:
            raise ValueError("the counters do not fit the program")
        if len(outputs) != len(self.outputs) or self.execute(inputs, outputs, counters, stimuli, True) is None:
            raise ValueError("the arrays do not fit the program")

    cdef object execute(self, tuple inputs, list outputs, cnp.ndarray counters, int64_t stimuli, bint stacked):
        cdef Py_ssize_t index, input_count = len(self.inputs), output_count = len(self.outputs)
        cdef cnp.ndarray template, workspace
        if len(inputs) != input_count:
            return None
        for index in range(input_count):
            if not fits(inputs[index], <cnp.ndarray>self.inputs[index], stimuli, stacked):
                return None
        if outputs is None:
            outputs = [None] * output_count
            for index in range(output_count):
                template = <cnp.ndarray>self.outputs[index]
                outputs[index] = new_array(template)
        else:
            for index in range(output_count):
                if not fits(outputs[index], <cnp.ndarray>self.outputs[index], stimuli, stacked):
                    return None
        workspace, self.idle_workspace = self.idle_workspace, None
        if workspace is None:  # the first call, or another thread has it
            workspace = cnp.PyArray_ZEROS(1, &self.workspace_size, cnp.NPY_UINT8, 0)
        cdef char *aligned = aligned_start(workspace)

        cdef char **slots = <char **>PyMem_Malloc(self.program.slot_count * sizeof(char *))
        if slots == NULL:
            raise MemoryError
        slots[BX_SLOT_COUNTERS] = NULL if counters is None else cnp.PyArray_BYTES(counters)
        for index in range(input_count):
            slots[BX_SLOT_ARRAYS + index] = cnp.PyArray_BYTES(<cnp.ndarray>inputs[index])
        for index in range(output_count):
            slots[BX_SLOT_ARRAYS + input_count + index] = cnp.PyArray_BYTES(<cnp.ndarray>outputs[index])
        cdef int64_t *times = NULL if self.clock is None else <int64_t *>cnp.PyArray_DATA(self.clock)
        try:
            with nogil:
                if times != NULL and stimuli == 1:
                    run_timed(self.program, slots, self.threads, aligned, times)
                else:
                    bx_run(&self.program, slots, stimuli, self.threads, aligned, signal_raised)
        finally:
            PyMem_Free(slots)
        self.idle_workspace = workspace
        return outputs
