# A shuffled epoch that also evaluates its starting point, on one thread or two.
#
# On large data an epoch mostly waits for memory, and so does the evaluation. So the visits are cut
# into blocks that fit in a core's cache. A thread claims a block and evaluates it, which brings its
# rows in. Meanwhile the other thread steps through the block before. Then it is this one's turn to
# step, and to add the block's sums. The blocks depend on the data alone and take their turns in
# order, so the bits are the same with one thread. A thread that need not wait for its turn steps
# first and evaluates afterwards, since slow steps hide the wait for memory.
#
# A thread may lose its core to another process at any time, so neither waits long for the other.
# It does a late block itself. That is safe because a turn works on a private copy of the state, and
# only the first thread to finish it publishes its copy.

cdef extern from "<stdatomic.h>" nogil:
    ctypedef long long atomic_llong
    long long atomic_fetch_add(atomic_llong*, long long)
    long long atomic_load(atomic_llong*)
    void atomic_store(atomic_llong*, long long)
    bint atomic_compare_exchange_strong(atomic_llong*, long long* expected, long long)

cdef enum:
    CALLER, HELPER
    SHUFFLED_AT_ONCE = 1 << 14  # The helper can start on these while the caller shuffles the rest.

cdef double PATIENCE = 1e-4  # seconds; several turns, but far less than the scheduler's time slice


cdef struct State:  # after some number of blocks
    Rule rule
    double* x
    double* gradient  # with `loss`, the sums of the evaluation
    double loss


cdef struct Runner:  # what belongs to one thread
    Sweep sweep  # Its `n_visits` only limits the prefetching.
    State[2] states  # after an even and an odd number of blocks
    Py_ssize_t evaluated  # a block, or -1
    double* gradient  # with `loss`, the sums of that block
    double loss
    double[LINE] gap  # keeps the other thread's writes off this one's cache lines


cdef void copy_state(const State* source, State* target, Py_ssize_t size) noexcept nogil:
    cdef const Rule* rule = &source.rule
    target.rule.steps, target.loss = rule.steps, source.loss
    target.rule.momentum_power, target.rule.beta2_power = rule.momentum_power, rule.beta2_power
    copy_vector(source.x, target.x, size)
    copy_vector(source.gradient, target.gradient, size)
    if rule.kind != RuleKind.DESCENT:
        copy_vector(rule.velocity, target.rule.velocity, size)
        copy_vector(rule.squares, target.rule.squares, size)
    if rule.average != NULL:
        copy_vector(rule.average, target.rule.average, size)


@cython.final
@cython.no_gc
cdef class Relay:
    """One epoch. A helper that arrives after its end touches nothing but this object."""
    cdef Arena arena
    cdef Passes passes  # It keeps the rows alive, even if Ctrl-C ends the wait for the helper.
    cdef object helping  # a lock, which the helper holds while it may read the rows
    cdef const double* point
    cdef Py_ssize_t size, n_visits, block_rows, n_blocks
    cdef Runner[2] runners
    cdef atomic_llong claimed, shuffled  # blocks, and visits
    cdef atomic_llong latest  # twice the finished blocks, plus the thread that did the last one

    cdef int prepare(self, const Sweep* sweep, const State* start, const double* point,
                     Py_ssize_t block_rows) except -1:
        cdef Runner* runner
        cdef State* state
        cdef Py_ssize_t thread, parity, size = sweep.rows.X.n_cols + 1
        self.arena, self.helping = Arena.__new__(Arena), Lock()
        self.point, self.size, self.n_visits = point, size, sweep.n_visits
        self.block_rows, self.n_blocks = block_rows, (sweep.n_visits - 1) // block_rows + 1
        for thread in range(2):
            runner = &self.runners[thread]
            runner.sweep, runner.evaluated, runner.gradient = sweep[0], -1, self.arena.vector(size)
            runner.sweep.gradient = self.arena.vector(size)
            runner.sweep.scratch = self.arena.block(kernels.sweep_scratch(&sweep.rows))
            for parity in range(2):
                state = &runner.states[parity]
                state.x, state.gradient = self.arena.vector(size), self.arena.vector(size)
                state.rule = start.rule
                state.rule.velocity = self.arena.vector(size)
                state.rule.squares = self.arena.vector(size)
                if start.rule.average != NULL:
                    state.rule.average = self.arena.vector(size)
        copy_state(start, self.state_at(0), size)
        return 0

    cdef int run(self, Passes passes, bint wants_helper, State* result) except -1:
        self.passes = passes
        try:
            self.shuffle_more(passes)
            if wants_helper:
                pool.offer(self.work_as_helper, 1)
            with nogil:
                while atomic_load(&self.shuffled) < self.n_visits:
                    self.shuffle_more(passes)
                self.work(CALLER, &passes.deadline)
            copy_state(self.state_at(atomic_load(&self.latest)), result, self.size)
        finally:
            atomic_store(&self.latest, 2 * self.n_blocks)  # After Ctrl-C, this stops the helper.
            with self.helping:
                self.passes = None
        return 0

    def work_as_helper(self):
        with self.helping, nogil:
            self.work(HELPER, NULL)

    cdef int shuffle_more(self, Passes passes) except -1 nogil:
        cdef Py_ssize_t start = atomic_load(&self.shuffled)
        cdef Py_ssize_t stop = min(start + SHUFFLED_AT_ONCE, self.n_visits)
        kernels.shuffle(&passes.order[0], self.n_visits, start, stop, &passes.random_state)
        atomic_store(&self.shuffled, stop)
        return check_signals(&passes.deadline)

    cdef int work(self, int thread, double* deadline) except -1 nogil:
        cdef Runner* runner = &self.runners[thread]
        cdef long long latest, block = -1
        while self.finished() < self.n_blocks:
            if thread == CALLER:
                check_signals(deadline)
            if block < self.finished():
                block = min(atomic_fetch_add(&self.claimed, 1), self.n_blocks)
            if atomic_load(&self.shuffled) < self.end_of(block):  # The caller has been held up.
                with gil:
                    sleep(PATIENCE)
                continue
            if self.finished() < block < self.n_blocks:
                self.evaluate(runner, block)
            latest = self.wait_for(block)
            if latest // 2 <= min(block, self.n_blocks - 1):  # this block, or one that is late
                self.take_turn(thread, latest)
        return 0

    cdef long long finished(self) noexcept nogil:
        return atomic_load(&self.latest) // 2

    cdef Py_ssize_t end_of(self, Py_ssize_t block) noexcept nogil:
        return min((block + 1) * self.block_rows, self.n_visits)

    cdef State* state_at(self, long long latest) noexcept nogil:
        return &self.runners[latest % 2].states[latest // 2 % 2]

    cdef long long wait_for(self, long long block) noexcept nogil:
        """The value of `latest` once it is this block's turn, or when patience has run out."""
        cdef double limit = monotonic() + PATIENCE
        cdef long long latest = atomic_load(&self.latest)
        while latest // 2 < block and monotonic() < limit:
            latest = atomic_load(&self.latest)
        return latest

    cdef void evaluate(self, Runner* runner, Py_ssize_t block) noexcept nogil:
        if runner.evaluated == block:
            return
        runner.evaluated, runner.sweep.n_visits = block, self.end_of(block)
        clear_vector(runner.gradient, self.size)
        runner.loss = kernels.evaluate_visits(&runner.sweep, self.point, runner.gradient,
                                              block * self.block_rows, self.end_of(block))

    cdef void take_turn(self, int thread, long long latest) noexcept nogil:
        """Step through the block that follows `latest`, and add its sums."""
        cdef Runner* runner = &self.runners[thread]
        cdef long long block = latest // 2, after = 2 * (block + 1) + thread
        cdef State* state = self.state_at(after)
        # The source can change during the copy only if `latest` has, and then the exchange fails.
        copy_state(self.state_at(latest), state, self.size)
        if runner.evaluated != block:  # This thread works alone, so it prefetches the next block.
            runner.sweep.n_visits = atomic_load(&self.shuffled)
        kernels.sweep(&runner.sweep, &state.rule, state.x, block * self.block_rows,
                      self.end_of(block))
        kernels.finish_batch(&runner.sweep, &state.rule, state.x)
        self.evaluate(runner, block)
        state.loss += runner.loss
        add_scaled(1, runner.gradient, state.gradient, self.size)
        atomic_compare_exchange_strong(&self.latest, &latest, after)
