"""What outputs record about a model, so that a run can be repeated."""

import inspect
import json
from typing import Any

from tsmdp_ppl._model.family import ParametricMDP


def description(mdp: ParametricMDP) -> dict[str, str]:
    """The model's name, its function's source where Python has it, and the family's options as JSON."""
    try:
        source = inspect.getsource(getattr(mdp.model, "func", mdp.model))
    except (OSError, TypeError):
        source = ""
    options: dict[str, Any] = {
        "start_state": mdp.start_state,
        "allowed": None if mdp.allowed.all() else mdp.allowed.tolist(),
        "policies": None if mdp.policies is None else mdp.policies.tolist(),
        "grid": {
            site: (axis[0] if isinstance(axis, list) else axis).tolist() for site, axis in mdp._grids.items()
        },
    }
    return {"model": mdp.name, "model_source": source, "model_options": json.dumps(options)}
