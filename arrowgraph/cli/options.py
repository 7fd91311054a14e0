"""What several commands' options share."""

import click


def comma_list(
    context: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> list[str] | None:
    """The items of an option that may be repeated, and may hold several: `A,B`."""
    return [name.strip() for value in given for name in value.split(",")] or None
