import numpy as np
import pytest
from scipy.optimize import Bounds

from gdfast._inputs.box import read_box

INF = np.inf


def ends(bounds, shape, *names, **options):
    return [end.tolist() for end in read_box(bounds, shape, *names, **options)]


@pytest.mark.parametrize(
    "bounds",
    [
        (0, [1, None, 3]),
        ([0, 0, 0], np.array([1, INF, 3], np.float32)),
        Bounds(0, [1, INF, 3]),
        [(0, 1), (0, None), (0, 3)],
        np.array([(0, 1), (0, None), (0, 3)]),
        np.array([[0, 0, 0], [1, INF, 3]]),
        {"a": (0, 1), "b": (0, None), "c": [0, 3]},
    ],
)
def test_every_form_gives_the_same_box(bounds):
    assert ends(bounds, (3,), ["a", "b", "c"]) == [[0, 0, 0], [1, INF, 3]]


def test_bounds_follow_the_shape_of_the_unknowns():
    assert ends(([0, 1], None), (2, 2)) == [[0, 1, 0, 1], [INF] * 4]
    assert ends(([[0, None], [2, 3]], [4, 5, 6, 7]), (2, 2)) == [[0, -INF, 2, 3], [4, 5, 6, 7]]
    assert ends((1, 2), ()) == ends([(1, 2)], ()) == ends(Bounds(1, 2), ()) == [[1], [2]]


@pytest.mark.parametrize("bounds", [None, (None, None), (-INF, INF), Bounds(), [(None, None)] * 2])
def test_no_finite_bound_is_no_box(bounds):
    assert read_box(bounds, (2,)) is None


def test_two_unknowns_are_read_as_they_were_meant():
    for bounds in ([0, 0], [1, 1]), ((0, 0), (1, 1)), [(0, 1), (0, 1)], np.array([[0, 1], [0, 1]]):
        assert ends(bounds, (2,)) == [[0, 0], [1, 1]]
    assert ends(([0, 1], [2, 3]), (2,)) == [[0, 1], [2, 3]]
    assert ends([(0, 1), (2, 3)], (2,), expects_pairs=True) == [[0, 2], [1, 3]]
    assert ends(((0, None), (0, None)), (2,), expects_pairs=True) == [[0, 0], [INF, INF]]
    assert ends((np.arange(2), np.arange(2)), (2,)) == [[0, 1], [0, 1]]


@pytest.mark.parametrize(
    "bounds", [[(0, 1), (2, 3)], ((0, None), (0, None)), [[0, 1], [2, 3]], ([0, 1], [0, 1])]
)
def test_two_unknowns_with_two_readings_are_refused(bounds):
    with pytest.raises(ValueError, match="ambiguous"):
        read_box(bounds, (2,))


@pytest.mark.parametrize(
    ("bounds", "words"),
    [
        (([0, 5], [1, 2]), "cross for 'b'"),
        ((np.nan, 1), "NaN"),
        ((INF, None), "finite value"),
        (([0, 0, 0], 1), r"shape \(3,\)"),
        ({"c": (0, 1)}, "names 'c'"),
        ({"a": 1}, "pair"),
        (3, "pair"),
        (("low", "high"), "bounds"),
    ],
)
def test_bad_bounds_are_named(bounds, words):
    with pytest.raises((TypeError, ValueError), match=words):
        read_box(bounds, (2,), ["a", "b"])
