"""The inverse Hessian of least squares on wide data, applied through the rows' Gram matrix."""
cimport cython
from libc.math cimport sqrt

from gdfast._kernels.dispatch cimport kernels
from gdfast._linalg.vectors cimport clear_vector, copy_vector, dot
from gdfast._linalg.whitener cimport Cholesky, Whitener
from gdfast._runtime.memory cimport Arena, from_array, to_array


@cython.final
cdef class RowWhitener(Whitener):
    """For centred rows A and K = A A', the inverse of A'A + ridge in the span of the rows.

    That is A' inverse(K) inverse(K + ridge) A. `basis` factors the independent rows of K, and
    `shifted` factors K + ridge. A coefficient is `spread` times that of its column of A.

    The matrix W would cost twice as much as K, so `form_matrix()` makes it only when it is asked
    for, and the `variances` are upper bounds.
    """
    cdef const double[:, ::1] A
    cdef Cholesky basis, shifted
    cdef object form_matrix
    cdef bint fit_intercept
    cdef double* spread
    cdef double* means
    cdef double* columns
    cdef double* rows
    cdef double* solved

    def __init__(self, const double[:, ::1] A not None, Cholesky basis not None,
                 Cholesky shifted not None, spread, means, bint fit_intercept, variances,
                 form_matrix):
        cdef Py_ssize_t n = A.shape[0], d = A.shape[1]
        self.allocate(n, d + 1)
        self.A, self.basis, self.shifted = A, basis, shifted
        self.fit_intercept, self.form_matrix = fit_intercept, form_matrix
        self.spread, self.means = self.arena.vector(d), self.arena.vector(d)
        self.columns = self.arena.vector(d)
        self.rows, self.solved = self.arena.vector(n), self.arena.vector(n)
        from_array(spread, self.spread, d)
        from_array(means, self.means, d)
        from_array(variances, self.variances + 1, d)

    cdef double whiten(self, const double* gradient) noexcept nogil:
        """Return the Newton decrement, and leave -inverse(K + ridge) A g in `solved`."""
        cdef Py_ssize_t j, n = self.n_rows, d = self.size - 1
        cdef double square
        for j in range(d):
            self.columns[j] = (gradient[1 + j] - gradient[0] * self.means[j]) * self.spread[j]
        kernels.multiply(&self.A[0, 0], d, n, d, self.columns, self.rows)
        self.shifted.newton_step(self.rows, self.solved)
        self.basis.whiten(self.rows)
        copy_vector(self.basis.whitened, self.whitened, n)
        self.basis.whiten(self.solved)
        square = -dot(self.whitened, self.basis.whitened, n)
        return sqrt((0 if square < 0 else square) + self.fit_intercept * gradient[0] ** 2)

    cdef double newton_step(self, const double* gradient, double* step) noexcept nogil:
        cdef Py_ssize_t j, d = self.size - 1
        cdef double decrement = self.whiten(gradient)
        self.basis.newton_step(self.solved, self.rows)
        clear_vector(self.columns, d)
        kernels.add_rows(&self.A[0, 0], d, self.n_rows, d, self.rows, self.columns)
        clear_vector(step, self.size)
        for j in range(d):
            step[1 + j] = -self.columns[j] * self.spread[j]
        step[0] = -self.fit_intercept * gradient[0] - dot(self.means, step + 1, d)
        return decrement

    cdef void find_variances(self) noexcept nogil:
        pass

    @property
    def matrix(self):
        return self.form_matrix()


def within_span(const double[:, ::1] A not None, Cholesky basis not None, vector):
    """The part of a vector that lies in the span of the rows of A.

    BLAS would wake threads that go on spinning while the next pass needs the cores.
    """
    cdef Py_ssize_t n = A.shape[0], d = A.shape[1]
    cdef Arena arena = Arena.__new__(Arena)
    cdef double* columns = arena.vector(d)
    cdef double* rows = arena.vector(n)
    cdef double* solved = arena.vector(n)
    from_array(-vector, columns, d)
    kernels.multiply(&A[0, 0], d, n, d, columns, rows)
    basis.newton_step(rows, solved)
    clear_vector(columns, d)
    kernels.add_rows(&A[0, 0], d, n, d, solved, columns)
    return to_array(columns, d)
