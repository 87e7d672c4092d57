"""Learning rates that are too small, right and too large; and a schedule that calms SGD's noise.

It needs Plotly, and writes its figures to the current folder.
"""

import warnings

import numpy as np

import gdfast
from gdfast import plot, schedules

rng = np.random.default_rng(0)
x = rng.uniform(0, 2, 100)
y = 4 + 3 * x + rng.standard_normal(100)

RATES = {
    "too small": gdfast.GD(learning_rate=0.005),
    "right": gdfast.GD(learning_rate=0.6),
    "too large": gdfast.GD(learning_rate=0.9),
}
# At a fixed rate each row pulls the line its own way for ever. A falling rate lets it settle.
SCHEDULES = {
    "fixed": gdfast.SGD(learning_rate=0.1),
    "schedule": gdfast.SGD(learning_rate=schedules.Exponential(0.1, decay=0.05)),
}


def main():
    with warnings.catch_warnings(action="ignore", category=gdfast.ConvergenceWarning):
        runs = {
            name: gdfast.fit(x, y, method=method, tol=0, max_iter=100, record_path=True)
            for name, method in (RATES | SCHEDULES).items()
        }
    exact = gdfast.fit(x, y)
    print(f"{'rate':10} {'gap after 100 passes':>20}")
    for name, model in runs.items():
        print(f"{name:10} {model.objective - exact.objective:20.6e}")
    print(f"\n{runs['too large'].message}")

    batch, stochastic = ({name: runs[name] for name in group} for group in (RATES, SCHEDULES))
    plot.convergence(batch, optimum=exact, title="Batch descent").write_html("rates.html")
    plot.path((x, y), batch, labels=("intercept", "slope")).write_html("rates-path.html")
    plot.convergence(stochastic, optimum=exact, title="SGD").write_html("rates-schedule.html")
    print("\nWrote rates.html, rates-path.html and rates-schedule.html")


if __name__ == "__main__":
    main()
