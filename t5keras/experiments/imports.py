"""Decides which Python modules a run may import. Code that a file points to by its path needs consent."""

from collections.abc import Sequence

from t5keras.errors import InputError


def allowed_imports(
    file: str, listed: Sequence[str], named: Sequence[str] = (), allows_listed: bool = False
) -> list[str]:
    """Returns the modules to import: those that `file` lists, and then those that the user has `named`."""
    unasked = [module for module in dict.fromkeys(listed) if module.endswith(".py") and module not in named]
    if unasked and not allows_listed:
        raise InputError(
            f"{file} lists {', '.join(map(repr, unasked)):.500} under imports, which is Python code to run. "
            "If you trust that code, add --allow-imports."
        )
    return list(dict.fromkeys([*listed, *named]))
