"""Newton's method against descent, with and without momentum, in Rosenbrock's curved valley.

It needs Plotly, and writes its figures to the current folder.
"""

import gdfast
from gdfast import plot

METHODS = {
    "descent": gdfast.GD(learning_rate=0.001),
    "momentum": gdfast.GD(learning_rate=0.001, momentum=0.9),
    "Newton": gdfast.Newton(),
}


def rosenbrock(x):
    return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


def gradient(x):
    wall = 200 * (x[1] - x[0] ** 2)
    return [2 * (x[0] - 1) - 2 * x[0] * wall, wall]


def hessian(x):
    return [[2 - 400 * x[1] + 1200 * x[0] ** 2, -400 * x[0]], [-400 * x[0], 200]]


def race():
    options = {"grad": gradient, "hess": hessian, "record_path": True}
    return {
        name: gdfast.minimize(rosenbrock, [-1.2, 1], method=method, **options)
        for name, method in METHODS.items()
    }


def main():
    runs = race()
    print(f"{'method':10} {'iterations':>10} {'x[0]':>11} {'x[1]':>11}  status")
    for name, run in runs.items():
        print(f"{name:10} {run.n_iter:10d} {run.x[0]:11.8f} {run.x[1]:11.8f}  {run.status}")

    plot.path(rosenbrock, runs).write_html("newton-path.html")
    plot.convergence(runs, optimum=0, log_x=True).write_html("newton-convergence.html")
    print("\nWrote newton-path.html and newton-convergence.html")


if __name__ == "__main__":
    main()
