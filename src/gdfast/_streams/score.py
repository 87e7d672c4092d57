"""The objective of a textbook rule's latest iterate, on all the rows of its stream."""

from gdfast._data.data import Data
from gdfast._streams.queue import Queue
from gdfast._streams.sample import Sample, SampleFit
from gdfast._streams.steps import Steps


class Scorer:
    """Keeps a sample of the rows beside the steps, and has no effect on them."""

    takes_any_number = True

    def __init__(self, n_cols: int, steps: Steps, capacity: int) -> None:
        self.steps, self.capacity, self.sample = steps, capacity, Sample(0)
        self.queue = Queue(self, n_cols)

    def absorb(self, parts: list[Data]) -> None:
        steps = self.steps
        self.sample = self.sample.extended(
            parts, lambda data: SampleFit(steps.objective(data), steps.parameters)
        )
