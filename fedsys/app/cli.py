"""The `fedsys` command. Each command imports what it needs, so that --help answers at once."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import fedsys

cli = typer.Typer(
    help=fedsys.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)

Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as rounds=20.")
]


@cli.command()
def run(
    preset: Annotated[str, typer.Argument(metavar="PRESET|FILE.yaml", help="See `fedsys list`.")],
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder. By default a new one under runs/.")
    ] = None,
    engine: Annotated[str, typer.Option(help="ray or inprocess.")] = "ray",
) -> None:
    """Train a federation."""
    fedsys.run(preset, overrides, out=out, engine=engine)


@cli.command("list")
def list_() -> None:
    """Show the presets, and the names that a config can choose from."""
    from fedsys.app.catalogue import catalogue

    print(catalogue())


def main() -> None:
    try:
        cli()
    except (fedsys.InputError, fedsys.RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, fedsys.InputError) else 1)
