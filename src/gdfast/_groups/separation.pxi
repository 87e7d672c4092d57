# Separation within one group. `_linear/gains.py` defines gains, and which of them are perfect.

from gdfast._linear import separation

cdef double NEAR_INFIMUM = 1e-9  # This is ten times closer than a separated fit promises.
cdef double CERTAIN_LOSS = 0.1  # A row with less loss gives its own class a probability above 0.9.
cdef double PERFECT = separation.PERFECT, GAIN_ROUNDING = separation.ROUNDING
cdef double CLEAR_GAIN = 1e-5  # No test in `fit` takes this share of the largest gain for rounding.


@cython.final
cdef class CompleteSeparation(Criterion):
    """It adds to `inner` a test for complete separation that needs no search of the rows.

    The loss of a class is minus its log probability, and no row's loss exceeds the total. So a
    small enough total shows that the columns put every row on the side of its own class.
    """
    cdef Criterion inner
    cdef ScaledRows rows
    cdef double* sums

    def __init__(self, Criterion inner not None, ScaledRows rows not None):
        self.inner, self.rows, self.sums = inner, rows, rows.arena.block(rows.size + 1)

    cdef void restart(self) noexcept nogil:
        self.inner.restart()

    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        if point.value < NEAR_INFIMUM and self.separates(point):
            return Outcome.SEPARATED
        return self.inner.check(point, step, iteration, last)

    cdef bint separates(self, const Point* point) except -1 nogil:
        cdef const double* weight = self.rows.view.weight
        cdef double loss = point.value, lightest = 1 if weight == NULL else INFINITY
        cdef Py_ssize_t i
        for i in range(0 if weight == NULL else self.rows.data.n_rows):
            lightest = min(lightest, weight[i])
        if self.rows.view.offset != NULL:  # The columns must do it without the offset's help.
            self.rows.view.offset = NULL
            loss = self.rows.evaluate(PassKind.GRADIENT, False, point.x, self.sums, self.sums + 1)
            self.rows.view.offset = self.rows.data.rows.offset
        return loss * self.rows.data.total_weight < CERTAIN_LOSS * lightest


@cython.final
cdef class RowCheck:
    """It stops a run where `NewtonCriterion` would search the rows, and notes what that passed."""
    cdef bint is_near
    cdef double unit

    def __call__(self, x, step, bint is_near, double unit, residual):
        self.is_near, self.unit = is_near, unit
        return <int>Outcome.STOPPED


@cython.final
@cython.no_gc
cdef class PartialSeparation:
    """Finds the separated rows of a group, for a loss with one output and no penalty.

    It takes a direction in the null space of the other rows, which are the `rest`, along which each
    perfect row clearly gains. If the rest have an optimum, no other row is separated.
    """
    cdef GroupDesign whole, design
    cdef GroupRows rest
    cdef ScaledRows rows
    cdef int64_t[::1] order
    cdef double* per_row  # The rows' slopes, or their gains.
    cdef double* kept  # The part of a vector that lies outside the null space.
    cdef double* direction
    cdef char* is_perfect

    def __init__(self, GroupDesign whole, ScaledRows rows, GroupRows rest, GroupDesign design,
                 order):
        """`rest` takes its rows in this `order`, and `design` is its own."""
        self.whole, self.rows, self.rest, self.design, self.order = whole, rows, rest, design, order
        self.per_row = rows.arena.block(2 * len(order))
        self.is_perfect = <char*>rows.arena.block(len(order) // sizeof(double) + 1)
        self.kept, self.direction = rows.arena.vector(rows.width), rows.arena.vector(rows.width)

    cdef bint select_rest(self, const double* x, const double* step, double unit) except -1 nogil:
        """The iterate and its step have mostly followed any such direction, so they are tried.

        A row may be perfect only because it lies far out. If the direction leaves some alone, they
        join the rest for a second round.
        """
        cdef const Traits* traits = &self.rows.view.loss.traits
        cdef const double* y = self.rows.view.y
        cdef Py_ssize_t _, i
        self.find_slopes(x)
        for i in range(self.rows.data.n_rows):
            self.is_perfect[i] = (y[i] == traits.lower_limit or y[i] == traits.upper_limit) and (
                fabs(self.per_row[i]) * self.rows.per_weight <= PERFECT * unit)
        for _ in range(2):
            if not self.analyse_rest() or not (self.separates(x) or self.separates(step)):
                return False
            if not self.release_idle_rows():
                return True
        return False

    cdef int find_slopes(self, const double* x) except -1 nogil:
        cdef double total
        self.rows.unscale(x, self.rows.coef)
        return self.rows.run(PassKind.ROW_TERMS, False, &total, self.per_row)

    cdef bint analyse_rest(self) except -1 nogil:
        """Whether the rest clearly have a larger null space than all the rows."""
        cdef Py_ssize_t i, n = 0
        for i in range(self.rows.data.n_rows):
            self.order[n] = i
            n += not self.is_perfect[i]
        if not 0 < n < self.rows.data.n_rows:
            return False
        self.rest.select(0, n)
        return self.design.analyse(False) and self.design.rank < self.whole.rank

    cdef void set_direction(self, const double* vector) noexcept nogil:
        """Make it the part of this vector that lies in the null space, in the user's units."""
        cdef Py_ssize_t j
        memcpy(self.kept, vector, self.rows.width * sizeof(double))
        self.design.project(self.kept)
        for j in range(self.rows.width):
            self.direction[j] = vector[j] - self.kept[j]

    cdef bint separates(self, const double* guess) except -1 nogil:
        """Fill in the gains along its part in the null space. False if a perfect row loses."""
        cdef double* gains = self.per_row
        cdef double total, least = 0, largest = 0
        cdef Py_ssize_t i, width = self.rows.width
        self.rows.unscale(guess, self.direction)
        self.set_direction(self.direction)
        memcpy(self.rows.coef, self.direction, width * sizeof(double))
        self.rows.coef[0] = self.direction[0] + dot(
            self.rows.units.centres + 1, self.direction + 1, width - 1)
        self.rows.run(PassKind.PREDICTIONS, False, &total, gains)
        for i in range(self.rows.data.n_rows):
            if not self.is_perfect[i]:
                gains[i] = -fabs(gains[i])
            elif self.rows.view.y[i] != self.rows.view.loss.traits.upper_limit:
                gains[i] = -gains[i]
            least, largest = min(least, gains[i]), max(largest, gains[i])
        for i in range(self.rows.data.n_rows):
            gains[i] /= largest
        return isfinite(total) and -least < GAIN_ROUNDING * largest

    cdef bint release_idle_rows(self) noexcept nogil:
        """Rows that do not clearly gain cease to be perfect. It returns whether there were any."""
        cdef bint is_released = False
        cdef Py_ssize_t i
        for i in range(self.rows.data.n_rows):
            if self.is_perfect[i] and self.per_row[i] < CLEAR_GAIN:
                self.is_perfect[i], is_released = False, True
        return is_released

    cdef double perfect_loss(self, const double* x) except? -1 nogil:
        """The perfect rows' part of the objective. So far out, their slopes are about as large."""
        cdef double total = 0
        cdef Py_ssize_t i
        self.find_slopes(x)
        for i in range(self.rows.data.n_rows):
            total += fabs(self.per_row[i]) * self.is_perfect[i]
        return total * self.rows.per_weight
