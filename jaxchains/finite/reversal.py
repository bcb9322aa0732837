"""A chain run backwards in time."""

import numpy as np

from jaxchains.finite.matrices import Matrix, like, normalised, plus_diagonal, scaled_rows


def backwards(matrix: Matrix, law: np.ndarray) -> Matrix:
    """P(X_t = y | X_t+1 = x), where X_t has `law`. A state in which X_t+1 cannot be stays put."""
    flows = like(matrix, scaled_rows(matrix, law * 2.0**1000).T)  # so that no flow underflows
    return normalised(plus_diagonal(flows, flows.sum(axis=1) == 0))
