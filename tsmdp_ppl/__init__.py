"""Thompson sampling for parameterized Markov decision processes, written as NumPyro models."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tsmdp_ppl._api import *  # noqa: F403
else:
    # JAX and the rest load at the first use of a name, so that the command can answer Ctrl-C before they do.

    def __getattr__(name: str) -> Any:
        if name[0] != "_" or name in ("__all__", "__version__"):
            api = importlib.import_module("tsmdp_ppl._api")
            globals().update({public: getattr(api, public) for public in ("__all__", *api.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'tsmdp_ppl' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))
