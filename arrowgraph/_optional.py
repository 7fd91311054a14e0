"""Imports of optional packages."""

from importlib import import_module
from typing import Any

from arrowgraph.exceptions import MissingDependencyError


def require(module: str, purpose: str, package: str) -> Any:
    """Import `module`, or say that `purpose` needs it and give `pip install <package>`.

    `package` is the library's own name, as a shell takes it. An extra of ours would not do,
    because pip finds no arrowgraph in its index.
    """
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"{purpose} needs {module.partition('.')[0]}, which did not import ({error}). "
            f"Install it with: pip install {package}"
        ) from error
