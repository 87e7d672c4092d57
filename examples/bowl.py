"""Learning rates and momenta on a round bowl, and in a narrow valley.

On the bowl, momentum helps only a rate that is too small. In the valley every stable rate is too
small for the floor, so momentum pays.

It needs Plotly, and writes its figures to the current folder.
"""

import gdfast
from gdfast import plot

RATES = (0.05, 0.2, 0.5, 0.8)
MOMENTA = (0, 0.5, 0.9)
START = (3, -4)


def bowl(x):
    return x @ x


def slope(x):
    return 2 * x


def valley(x):
    return x[0] ** 2 + 20 * x[1] ** 2


def main():
    print("The bowl's objective after 20 steps, from 25")
    print(f"{'momentum':8}" + "".join(f"{f'rate {rate}':>14}" for rate in RATES))
    for momentum in MOMENTA:
        runs = [
            gdfast.minimize(
                bowl, START, grad=slope, method=gdfast.GD(rate, momentum), tol=0, max_iter=20
            )
            for rate in RATES
        ]
        print(f"{momentum:<8}" + "".join(f"{run.fun:14.6e}" for run in runs))

    plot.grid(bowl, START, RATES, MOMENTA, grad=slope, title="A round bowl").write_html("bowl.html")
    title = "A narrow valley: raise the rate until the path zigzags, then add momentum"
    plot.explorer(valley, (-4, 1), title=title).write_html("valley-explorer.html")
    print("\nWrote bowl.html and valley-explorer.html")


if __name__ == "__main__":
    main()
