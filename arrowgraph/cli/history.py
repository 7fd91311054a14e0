"""`arrowgraph versions`, `tag`, `restore` and `vacuum`."""

import json
import re
from datetime import timedelta

import click

from arrowgraph.cli.commands import number_or_tag, version_option

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _duration(context: click.Context, option: click.Parameter, text: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,8})([smhdw])|0", text)):
        raise click.BadParameter(f"{text!r} is not a time like 0, 30m, 12h, 7d or 4w.")
    return timedelta(**{_UNITS[found[2]]: int(found[1])} if found[1] else {})


@click.command("versions", short_help="List the versions that a dataset keeps.")
@click.argument("dataset")
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")
def versions(dataset: str, as_json: bool) -> None:
    """List DATASET's versions, oldest first. Commands that read take one with --version."""
    from arrowgraph.dataset import open

    kept = open(dataset).versions()
    if as_json:
        click.echo(json.dumps(kept, indent=2, default=lambda time: time.isoformat()))
        return
    line = "{:>7}  {:<19}  {:<9}  {:>14}  {:>14}  {}"
    click.echo(line.format("version", "time (UTC)", "operation", "edges", "nodes", "tags"))
    for each in kept:
        time = f"{each['time']:%Y-%m-%d %H:%M:%S}" if each["time"] else ""
        counts = f"{each['num_edges']:,}", f"{each['num_nodes']:,}"
        cells = each["version"], time, each["operation"] or "", *counts, ", ".join(each["tags"])
        click.echo(line.format(*cells).rstrip())


@click.command("tag", short_help="Name a version, and keep it from vacuums.")
@click.argument("dataset")
@click.argument("name")
@version_option
@click.option("--remove", is_flag=True, help="Remove the tag instead.")
def tag(dataset: str, name: str, version: int | str | None, remove: bool) -> None:
    """Give a version of DATASET the tag NAME."""
    from arrowgraph.dataset import open

    tagged = open(dataset, version=version).tag(name, remove=remove)
    click.echo(f"Removed the tag {name}." if remove else f"Version {tagged.version} is {name}.")


@click.command("restore", short_help="Go back to an earlier version's rows.")
@click.argument("dataset")
@click.argument("version", callback=number_or_tag)
def restore(dataset: str, version: int | str) -> None:
    """Commit a new version of DATASET with the rows of VERSION, a number or a tag."""
    from arrowgraph.dataset import open

    click.echo(f"Version {open(dataset).restore(version).version} has the rows of {version}.")


@click.command("vacuum", short_help="Free what only old versions need.")
@click.argument("dataset")
@click.option(
    "--keep",
    default="7d",
    show_default=True,
    metavar="TIME",
    callback=_duration,
    help="Keep what was superseded less long ago, such as 0, 30m, 12h or 4w.",
)
def vacuum(dataset: str, keep: timedelta) -> None:
    """Remove DATASET's old versions that have no tag, and what killed writers have left."""
    from arrowgraph.dataset import open
    from arrowgraph.inspection.wording import counted

    opened = open(dataset)
    before = {each["version"] for each in opened.versions()}
    after = {each["version"] for each in opened.vacuum(keep).versions()}
    click.echo(f"Removed {counted(len(before - after), 'version')}, and kept {len(after):,}.")
