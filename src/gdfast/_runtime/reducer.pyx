"""Run a pass over the rows, on threads when it is large.

The chunks depend on the data alone, and their sums are added in order, so the bits are the same
for any number of threads.
"""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
    PyThread_type_lock, WAIT_LOCK,
)
from libc.string cimport memset

from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Pass
from gdfast._runtime.memory cimport Arena, whole_lines
from gdfast._runtime.signals cimport is_due

from gdfast._runtime import pool

cdef extern from "<stdatomic.h>" nogil:
    ctypedef int atomic_int
    int atomic_fetch_add(atomic_int*, int)
    int atomic_load(atomic_int*)

cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible)

cdef enum:
    # Costs are in the rough nanoseconds of `Pass.row_cost`.
    SERIAL_COST = 120000  # a cheaper pass runs on one thread, as waking a worker would not pay
    CHUNK_COST = 25000
    SLICE_COST = 2000000  # the work between two checks for Ctrl-C
    MAX_CHUNKS = 64
    MIN_CHUNKS = 4
    MAX_SUMS_BYTES = 1 << 28  # merging more would keep Ctrl-C waiting
    SPINS = 100000  # polls before the caller sleeps; they take about as long as a wake-up


cdef Py_ssize_t count_chunks(const Pass* task) noexcept nogil:
    cdef double rows = task.rows.X.n_rows, cost = rows * task.row_cost
    # Each chunk has sums of its own; together they may take a twentieth of the memory of X.
    cdef double affordable = min(rows * kernels.entries_per_row(&task.rows.X)
                                 * task.rows.X.item_size / 20,
                                 MAX_SUMS_BYTES) / (8.0 * task.sums_size)
    cdef Py_ssize_t chunks = <Py_ssize_t>min(cost / CHUNK_COST, max(affordable, MIN_CHUNKS),
                                             rows / task.block_rows, MAX_CHUNKS)
    if cost < SERIAL_COST or chunks < 2:
        return 1
    return chunks - chunks % (4 if chunks > 4 else 2)


@cython.final
cdef class Job:
    """One pass, whose chunks are claimed by the caller and by any worker that arrives in time."""
    cdef Pass task
    cdef double* sums
    cdef double* scratch
    cdef int chunks
    cdef bint backwards
    cdef object error
    cdef atomic_int claimed, finished, threads, cancelled
    cdef PyThread_type_lock done

    def __cinit__(self):
        self.done = PyThread_allocate_lock()
        if self.done == NULL:
            raise MemoryError("cannot allocate a lock")
        PyThread_acquire_lock(self.done, WAIT_LOCK)

    def __dealloc__(self):
        if self.done != NULL:
            PyThread_free_lock(self.done)

    def work_as_helper(self):
        cdef double deadline = 0
        with nogil:
            self.work(False, &deadline)

    cdef void work(self, bint is_caller, double* deadline) noexcept nogil:
        # A late worker claims nothing, and so never touches memory that the caller has released.
        cdef int chunk = atomic_fetch_add(&self.claimed, 1)
        cdef double* scratch = NULL
        while chunk < self.chunks:
            if scratch == NULL:
                scratch = self.scratch + atomic_fetch_add(&self.threads, 1) * whole_lines(
                    self.task.scratch_size)
            self.add_chunk(self.chunks - 1 - chunk if self.backwards else chunk, scratch, is_caller,
                           deadline)
            if atomic_fetch_add(&self.finished, 1) == self.chunks - 1:
                PyThread_release_lock(self.done)
            chunk = atomic_fetch_add(&self.claimed, 1)

    cdef void add_chunk(self, int chunk, double* scratch, bint is_caller,
                        double* deadline) noexcept nogil:
        cdef const Pass* task = &self.task
        cdef Py_ssize_t n = task.rows.X.n_rows, unit = task.block_rows
        cdef Py_ssize_t blocks = (n + unit - 1) // unit
        cdef Py_ssize_t start = blocks * chunk // self.chunks * unit
        cdef Py_ssize_t stop = min(blocks * (chunk + 1) // self.chunks * unit, n)
        cdef Py_ssize_t step = unit * (1 + <Py_ssize_t>(SLICE_COST / (task.row_cost * unit)))
        cdef double* sums = self.sums + chunk * whole_lines(task.sums_size)
        if not atomic_load(&self.cancelled):
            memset(sums, 0, task.sums_size * sizeof(double))
        while start < stop and not atomic_load(&self.cancelled):
            task.run(task, start, min(start + step, stop), sums, scratch)
            start += step
            if is_caller and is_due(deadline):
                self.handle_signals()

    cdef void handle_signals(self) noexcept with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:  # raised again once the workers have let go of the memory
            self.error = error
            atomic_fetch_add(&self.cancelled, 1)

    cdef void wait(self) noexcept nogil:
        cdef int _
        for _ in range(SPINS):
            if atomic_load(&self.finished) == self.chunks:
                return
        while PyThread_acquire_lock_timed(self.done, 40000, 0) != 1:
            self.handle_signals()


@cython.final
@cython.no_gc
cdef class Reducer:
    """Adds up passes, and keeps their workspace from one to the next."""

    def __init__(self, Py_ssize_t n_threads):
        self.asked_threads = n_threads

    cdef int run(self, const Pass* task, double* result) except -1 nogil:
        cdef Py_ssize_t chunks = count_chunks(task)
        cdef SerialTask serial_task = self.serial_task
        self.serial_task.run = NULL
        if chunks > 1 or task.rows.X.n_rows * task.row_cost > SLICE_COST:
            with gil:
                return self.run_in_chunks(task, chunks, serial_task, result)
        self.reserve(whole_lines(task.sums_size) + task.scratch_size)
        memset(self.buffer, 0, task.sums_size * sizeof(double))
        task.run(task, 0, task.rows.X.n_rows, self.buffer,
                 self.buffer + whole_lines(task.sums_size))
        task.finish(task, self.buffer, result)
        return 0

    cdef int run_in_chunks(self, const Pass* task, Py_ssize_t chunks, SerialTask serial_task,
                           double* result) except -1:
        cdef Py_ssize_t chunk, threads, stride = whole_lines(task.sums_size)
        cdef double deadline = 0
        cdef Job job = Job()
        if not self.threads:
            self.threads = pool.count_threads(self.asked_threads)
        threads = min(self.threads, chunks)
        self.reserve(chunks * stride + threads * whole_lines(task.scratch_size))
        job.task, job.chunks, job.backwards = task[0], chunks, self.backwards
        self.backwards = not self.backwards  # the next pass starts on rows that are still in cache
        job.sums, job.scratch = self.buffer, self.buffer + chunks * stride
        try:
            pool.offer(job.work_as_helper, threads - 1)
            if serial_task.run != NULL and threads > 1:
                with nogil:
                    serial_task.run(serial_task.context)
        except BaseException as error:
            job.error = error
            atomic_fetch_add(&job.cancelled, 1)
        with nogil:
            job.work(True, &deadline)
            job.wait()
        if job.error is not None:
            raise job.error
        with nogil:
            for chunk in range(1, chunks):
                task.merge(job.sums, job.sums + chunk * stride, task.sums_size)
            task.finish(task, job.sums, result)
        return 0

    cdef int reserve(self, Py_ssize_t size) except -1 nogil:
        if size > self.capacity:
            with gil:
                self.capacity = 0
                self.arena = Arena.__new__(Arena)
                self.buffer = self.arena.block(size)
                self.capacity = size
        return 0
