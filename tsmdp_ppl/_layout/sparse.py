"""SciPy's sparse matrices as a kernel in slots."""

from typing import Any

import numpy as np
from scipy import sparse

from tsmdp_ppl._layout.layout import require_kernel_memory
from tsmdp_ppl._util.errors import TSMDPError


def in_slots(probs: Any, next_states: Any) -> tuple[Any, Any]:
    """Return `probs[S, A, K]` and `next_states` for a sparse kernel. Any other is returned as it is."""
    listed = isinstance(probs, list | tuple) and any(map(sparse.issparse, probs))
    if not (listed or sparse.issparse(probs)):
        return probs, next_states
    if next_states is not None:
        raise TSMDPError("a SciPy sparse kernel names its own successors, so leave out next_states")
    if not listed and probs.ndim == 3 and probs.shape[0] == probs.shape[2]:
        states, actions, _ = probs.shape
        rows = sparse.csr_array(probs.reshape(states * actions, states), copy=True)
    else:
        matrices = [sparse.csr_array(matrix) for matrix in probs] if listed else [probs]
        states, actions = matrices[0].shape[-1], len(matrices)
        if any(matrix.shape != (states, states) for matrix in matrices):
            raise TSMDPError(
                "a SciPy sparse kernel must be a list of one [S, S] matrix for each action, or one [S, A, S] "
                f"array, since stacked rows could be in either order; got {[m.shape for m in matrices]}"
            )
        rows = sparse.csr_array(sparse.hstack(matrices).reshape(states * actions, states), copy=True)
    rows.sum_duplicates()
    lengths = np.diff(rows.indptr)
    shape = (states, actions, max(1, int(lengths.max())))
    require_kernel_memory(shape)
    filled = (np.arange(shape[2]) < lengths[:, None]).reshape(shape)
    table, successors = np.zeros(shape), np.zeros(shape, dtype=int) + np.arange(states)[:, None, None]
    table[filled], successors[filled] = rows.data, rows.indices
    return table, successors
