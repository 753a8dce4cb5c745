"""A line, fitted by gradient descent on the squared error."""

from typing import NamedTuple

from trainer.data import Sample


class Line(NamedTuple):
    slope: float = 0.0
    offset: float = 0.0

    def gradient_sum(self, samples: list[Sample]) -> tuple[float, float]:
        """Summed rather than averaged, so that ranks with unequal shares can add theirs up."""
        errors = [(self.slope * x + self.offset - y, x) for x, y in samples]
        return sum(2 * error * x for error, x in errors), sum(2 * error for error, _ in errors)

    def stepped(self, gradient: tuple[float, float], rate: float) -> "Line":
        return Line(self.slope - rate * gradient[0], self.offset - rate * gradient[1])
