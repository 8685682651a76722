# For mypy in a checkout. The installed package has models/ itself here.
from models import *  # noqa: F403
from models import __all__ as __all__
