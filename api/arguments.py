"""Options that are on or off."""

from typing import Any

import numpy as np


def require_flags(**flags: Any) -> None:
    """Refuse anything but a boolean, since the text "False" would count as true."""
    for name, flag in flags.items():
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {flag!r}.")
