"""Checks the name that sets one core's modules and C definitions apart from another's."""

import re

from tpugen.spec.errors import InputError

DEFAULT_NAME = "tpugen"
_LONGEST = 32


def require_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name) or len(name) > _LONGEST:
        raise InputError(
            f"a core's name is up to {_LONGEST} ASCII letters and digits, with single underscores "
            f"between them, and starts with a letter; {name!r} is not one"
        )
