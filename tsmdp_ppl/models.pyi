from models import *  # noqa: F403  (for mypy in a checkout; the wheel has the package itself)
