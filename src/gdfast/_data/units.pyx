"""The change from the user's numbers to those that a solver sees, which are near 1."""
cimport cython
from libc.math cimport fabs, frexp, ldexp

from gdfast._data.data cimport Data
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Rows, Scaling
from gdfast._runtime.memory cimport Arena, from_array, to_array

from numpy import ascontiguousarray, empty_like

cdef enum:
    SAMPLE_ROWS = 64  # Rough units are enough, since moments centre and scale exactly.

cdef double SMALLEST_SPREAD = 1e-300  # Its inverse is still finite.


cdef inline double usable_spread(double spread, double centre) noexcept nogil:
    """A constant column is measured by its value, and a column of zeros by 1."""
    if spread > SMALLEST_SPREAD:
        return spread
    return fabs(centre) if fabs(centre) > SMALLEST_SPREAD else 1


@cython.final
@cython.no_gc
cdef class Units:
    """X is read as (X - centre) * scale and y as (y - y_centre) * y_factor, with no copy.

    New units are the identity. The compiled conversions act on the parameters of one output, which
    are its intercept and then its coefficients, and some need a padded vector to `work` in.
    """

    def __init__(self, Py_ssize_t n_cols):
        cdef Py_ssize_t j
        self.arena, self.width = Arena.__new__(Arena), n_cols + 1
        self.centres, self.scales = self.arena.vector(self.width), self.arena.vector(self.width)
        self.y_factor, self.is_identity = 1, True
        for j in range(self.width):
            self.scales[j] = 1

    def __reduce__(self):
        if self.is_identity:
            return Units, (self.width - 1,)
        return exact_units, (self.centre, self.scale, self.y_centre, self.y_factor)

    @property
    def centre(self):
        return to_array(self.centres + 1, self.width - 1)

    @property
    def scale(self):
        return to_array(self.scales + 1, self.width - 1)

    def of_columns(self, columns):
        return exact_units(self.centre[columns], self.scale[columns], self.y_centre, self.y_factor)

    def with_target(self, double y_centre, double y_factor):
        """The same units for X."""
        cdef Units units = Units.__new__(Units)
        units.arena, units.width = self.arena, self.width
        units.centres, units.scales = self.centres, self.scales
        units.y_centre, units.y_factor = y_centre, y_factor
        return units

    cdef void from_spreads(self, double least_spread) noexcept nogil:
        """Turn `scales`, which hold the spreads of the columns, into their inverses."""
        cdef Py_ssize_t j
        self.centres[0], self.scales[0], self.is_identity = 0, 1, False
        for j in range(1, self.width):
            self.scales[j] = 1 / max(usable_spread(self.scales[j], self.centres[j]), least_spread)

    cdef void set_target(self, double centre, double spread) noexcept nogil:
        """The factor is a power of two, so that it rounds nothing."""
        cdef int exponent
        frexp(usable_spread(spread, centre), &exponent)
        self.y_centre, self.y_factor = centre, ldexp(1, 1 - exponent)

    cdef Scaling scaling(self) noexcept nogil:
        return Scaling(self.centres, self.scales, NULL, self.y_centre, self.y_factor)

    cdef void intercept_weights(self, double* weights) noexcept nogil:
        """The user's intercept is (weights @ parameters) / y_factor + y_centre."""
        cdef Py_ssize_t j
        for j in range(self.width):
            weights[j] = -self.centres[j] * self.scales[j] if j else 1

    cdef void from_user(self, const double* user, double* x, double* work) noexcept nogil:
        cdef Scaling scaling = self.scaling()
        cdef double high, low
        cdef Py_ssize_t j
        work[0] = 0
        for j in range(1, self.width):
            work[j] = user[j] * self.y_factor
            x[j] = work[j] / self.scales[j]
        kernels.uncentre(&scaling, work, self.width - 1, &high, &low)
        x[0] = (user[0] * self.y_factor - high) - low

    cdef void to_user(self, const double* x, const double* correction, double* user,
                      double* work) noexcept nogil:
        """Convert x, plus a small correction unless that is NULL."""
        cdef Scaling scaling = self.scaling()
        cdef double high, low, change, y_scale = 1 / self.y_factor
        cdef Py_ssize_t j
        for j in range(self.width):
            work[j] = x[j] * self.scales[j]
        # The intercept is a difference of large terms. It is kept as the exact sum high + low
        # until the correction has been added.
        kernels.uncentre(&scaling, work, self.width - 1, &high, &low)
        for j in range(self.width):
            change = 0 if correction == NULL else correction[j] * self.scales[j]
            user[j] = (work[j] + change) * y_scale
            low += change if j == 0 else -change * self.centres[j]
        user[0] = (high + low) * y_scale

    cdef void gradient_from_user(self, const double* user, double* gradient) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.width):
            gradient[j] = (user[j] - self.centres[j] * user[0]) * self.scales[j] * self.y_factor

    cdef void gradient_to_user(self, const double* gradient, double* user) noexcept nogil:
        cdef double first = gradient[0], y_scale = 1 / self.y_factor
        cdef Py_ssize_t j
        for j in range(self.width):
            user[j] = (gradient[j] / self.scales[j] + self.centres[j] * first) * y_scale

    def user_of(self, x):
        """The user's parameters for an array of parameters in these units, of any shape."""
        return convert(self, x, True)

    def coordinates_of(self, parameters):
        """The inverse of `user_of`."""
        return convert(self, parameters, False)


cdef object convert(Units units, values, bint is_for_user):
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* work = arena.vector(units.width)
    values = ascontiguousarray(values, float)
    result = empty_like(values)
    cdef const double[:, ::1] source = values.reshape(-1, units.width)
    cdef double[:, ::1] out = result.reshape(-1, units.width)
    cdef Py_ssize_t k
    for k in range(source.shape[0]):
        if is_for_user:
            units.to_user(&source[k, 0], NULL, &out[k, 0], work)
        else:
            units.from_user(&source[k, 0], &out[k, 0], work)
    return result


def exact_units(centre, scale, double y_centre, double y_factor):
    cdef Units units = Units(len(centre))
    from_array(centre, units.centres + 1, units.width - 1)
    from_array(scale, units.scales + 1, units.width - 1)
    units.y_centre, units.y_factor, units.is_identity = y_centre, y_factor, False
    return units


def units_for(centre, spread, double y_centre, double y_spread, double least_spread=0):
    """Those in which columns and a target with these centres and spreads are near 1."""
    cdef Units units = exact_units(centre, spread, 0, 1)
    units.from_spreads(least_spread)
    units.set_target(y_centre, y_spread)
    return units


def guess_units(Data data not None, bint is_centred, double least_spread):
    """From a few rows in memory. They can be far off, so `Design` checks them."""
    cdef Units units = Units(data.n_cols)
    cdef double y_centre, y_spread
    look_at_sample(data, is_centred, units)
    y_centre, y_spread = units.centres[0], units.scales[0]
    units.from_spreads(least_spread)
    units.set_target(y_centre, y_spread)
    return units


def sample_extent(Data data not None):
    """The centres and the spreads in those same rows: of the target, and then of each column."""
    cdef Units found = Units(data.n_cols)
    look_at_sample(data, True, found)
    return to_array(found.centres, found.width), to_array(found.scales, found.width)


cdef int look_at_sample(Data data, bint is_centred, Units out) except -1:
    """Put the centres in `out.centres` and the spreads in `out.scales`, with y's in entry 0."""
    cdef const Rows* rows = &data.rows
    cdef Py_ssize_t i = 0, j, k, taken = 0, n = rows.X.n_rows
    # Sparse rows are written out in full here, which must cost little beside a pass over them.
    cdef double density = kernels.entries_per_row(&rows.X) / out.width if data.is_sparse else 1
    cdef Py_ssize_t wanted = min(8 + <Py_ssize_t>(n * density) // 128, SAMPLE_ROWS)
    cdef double* first = out.arena.block(out.width)
    cdef double* row = out.arena.vector(out.width)
    for j in range(out.width):
        out.scales[j] = 0
    for k in range(wanted):
        i = max(i, k * n // wanted)
        while i < n and rows.weight != NULL and rows.weight[i] == 0:
            i += 1
        if i >= n:
            break
        kernels.read_row(&rows.X, i, row + 1)
        row[0] = rows.y[i]
        # Summing the differences from the first row gives a constant column its exact centre.
        for j in range(out.width):
            if not taken and is_centred:
                first[j] = row[j]
            out.centres[j] += row[j] - first[j]
            out.scales[j] += fabs(row[j] - first[j])
        taken += 1
        i += 1
    for j in range(out.width):
        out.centres[j] = first[j] + out.centres[j] / taken if is_centred else 0
        out.scales[j] /= taken
    if data.is_sparse:
        # The kernels centre a column with gaps only after summing, which cancels digits that a
        # Gram matrix could not know it had lost. So only full columns get a centre.
        for j in range(1, out.width):
            first[j], out.centres[j] = out.centres[j], 0
        for j in data.full_columns.tolist():
            out.centres[1 + j] = first[1 + j]
    return 0
