"""The `fedsys` command. Each command imports what it needs, so that --help answers at once."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.metadata import version
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

import fedsys
from fedsys.app.fleet_cli import PASSES_ON, ControlPort, fleet, warn_of_expiry
from fedsys.app.watch_cli import watch
from fedsys.system.files import expand_home

if TYPE_CHECKING:
    from PIL.Image import Image

    from fedsys.data.readers.pictures import Conversion

cli = typer.Typer(
    help=fedsys.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
cli.add_typer(fleet, name="fleet")

Run = Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's folder.")]
Pictures = Annotated[
    list[Path],
    typer.Argument(metavar="IMAGE...", help="Pictures, or folders of them.", readable=False),
]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, such as rounds=20.")
]
Jobs = Annotated[
    int | None, typer.Option(min=1, help="Runs at once. By default one for each core or GPU.")
]
Client = Annotated[
    str | None, typer.Option(metavar="NAME", help="A client's own model, by owner or number.")
]
MaskFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Gets the mask of each image, in segmentation.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check and list the runs.")]
RayAddress = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="A Ray cluster that is running.")
]


@cli.callback(invoke_without_command=True)
def _print_version(
    wanted: Annotated[bool, typer.Option("--version", help="Print the version, and exit.")] = False,
) -> None:
    if wanted:
        print(f"fedsys {version('fedsys')}")
        raise typer.Exit


@cli.command()
def run(
    preset: Annotated[str, typer.Argument(metavar="PRESET|FILE.yaml", help="See `fedsys list`.")],
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder. By default a new one under runs/.")
    ] = None,
    engine: Annotated[str, typer.Option(help="ray or inprocess.")] = "ray",
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last checkpoint in --out.")
    ] = False,
    ray_address: RayAddress = None,
) -> None:
    """Train a federation."""
    fedsys.run(preset, overrides, out=out, engine=engine, resume=resume, ray_address=ray_address)


@cli.command()
def data(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A folder, zip, table or .npz; a preset or a run.")
    ],
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(help="The sheet, as PNG, PDF or SVG.")] = Path("data.png"),
) -> None:
    """Say what a run would read, and draw samples of each class and the clients' class mix."""
    from fedsys.app.preview import preview

    preview(path, overrides or (), out)


@cli.command()
def sweep(
    study: Annotated[str, typer.Argument(metavar="STUDY|FILE.yaml", help="See `fedsys list`.")],
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="Gets a folder for each run. By default runs/STUDY.")
    ] = None,
    jobs: Jobs = None,
    dry_run: DryRun = False,
    ray_address: RayAddress = None,
) -> None:
    """Run every variant and seed of a study, or what is left of them, and tabulate the results."""
    fedsys.sweep(study, overrides, out=out, jobs=jobs, dry_run=dry_run, ray_address=ray_address)


@cli.command()
def audit(
    preset: Annotated[str, typer.Argument(metavar="PRESET|FILE.yaml", help="With the defence.")],
    overrides: Overrides = None,
    attack: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this one. It can be repeated.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="A tenth of the rounds, as a guide.")
    ] = False,
    privacy: Annotated[
        bool, typer.Option("--privacy", help="Measure what one run gives away, instead.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="Gets a folder for each run. By default runs/audit-PRESET.")
    ] = None,
    jobs: Jobs = None,
    dry_run: DryRun = False,
    ray_address: RayAddress = None,
) -> None:
    """Run a defence against every attack, or those that are left, and print the worst first."""
    fedsys.audit(
        preset,
        overrides,
        attacks=attack,
        quick=quick,
        privacy=privacy,
        out=out,
        jobs=jobs,
        dry_run=dry_run,
        ray_address=ray_address,
    )


@cli.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs or sweeps.")],
    target: Annotated[
        float | None, typer.Option(help="A score, such as 0.9, to give the time and bytes to.")
    ] = None,
) -> None:
    """Write report.html, and its figures as PDF and SVG, into the first DIR."""
    print(f"The report is {fedsys.report(*folders, target=target)}")


@cli.command()
def evaluate(
    run: Run,
    overrides: Overrides = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="Score all the data, not one split.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every metric as JSON.")] = False,
    client: Client = None,
) -> None:
    """Score a saved model on other data, noise or SNR."""
    from fedsys.evaluation.metrics import describe
    from fedsys.runs.folder import RunFolder

    metrics = fedsys.evaluate(run, overrides, whole=whole, client=client)
    folder = RunFolder(expand_home(run))
    classes, headline = folder.load_model()[1]["classes"], folder.summary().get("headline")
    described = describe(metrics, classes, headline=headline or "accuracy")
    print(json.dumps(metrics) if as_json else described)


@cli.command()
def predict(run: Run, images: Pictures, client: Client = None, out: MaskFolder = None) -> None:
    """Print the answer for each picture, or each row of a table or .npz, with tabs between."""
    from fedsys.app.predict import answer_files, holds_many
    from fedsys.app.saved import open_run
    from fedsys.evaluation.overlays import save_mask

    if any(map(holds_many, images)):
        if out:
            raise fedsys.InputError("--out is for the masks of picture files. Leave it out.")
        for cells in answer_files(run, images, client):
            print(*map(_quote, cells), sep="\t")
        return
    classifier, _ = open_run(run, client=client)
    for path, picture in _read_pictures(images, classifier.conversion):
        saved = [str(save_mask(classifier, picture, expand_home(out) / path.name))] if out else []
        answer = classifier.answer(classifier.input(picture))
        print(_quote(path), *map(_quote, answer + saved), sep="\t")


@cli.command()
def explain(
    run: Run,
    images: Pictures,
    out: Annotated[
        Path | None, typer.Option(help="Gets a folder for each image. By default RUN/explanations.")
    ] = None,
    slope: Annotated[float, typer.Option(help="The slope of Eq. 25's leaky ReLU.")] = 0.1,
    client: Client = None,
) -> None:
    """Write a sheet of heatmaps that explains each image's class, and a folder of single maps."""
    from fedsys.app.saved import open_run, save_panels

    if not 0 <= slope <= 1:
        raise fedsys.InputError(f"--slope cannot be {slope}: it should be from 0 to 1.")
    classifier, _ = open_run(run, client=client)
    for path, picture in _read_pictures(images, classifier.conversion):
        explained = classifier.explained(picture, slope)
        _, name, probability = explained.prediction
        folder = save_panels(explained, expand_home(out or run / "explanations") / path.stem)
        print(_quote(path), _quote(name), f"{probability:.4f}", _quote(folder), sep="\t")


@cli.command()
def scan(
    run: Run,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Search a saved model for backdoors, and draw the triggers that are found."""
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        found = fedsys.scan(run, overrides)
    if as_json:
        print(json.dumps(found))


@cli.command()
def repair(
    run: Run,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The new run folder.")],
    overrides: Overrides = None,
    classes: Annotated[
        list[int] | None, typer.Option("--class", help="This one, in place of a scan's suspects.")
    ] = None,
) -> None:
    """Train the backdoors that a scan finds out of a saved model."""
    fedsys.repair(run, out, overrides, classes=classes or ())


@cli.command()
def export(
    run: Run,
    out: Annotated[Path, typer.Option(metavar="PATH", help="The file, or for C the folder.")],
    overrides: Overrides = None,
    format: Annotated[
        str, typer.Option(help="onnx, onnx-int8, c, c-pruned, or nir for neuromorphic chips.")
    ] = "onnx",
    client: Client = None,
) -> None:
    """Write a saved model for other runtimes, and check the file against it."""
    fedsys.export(run, out, overrides, format=format, client=client)


cli.command()(watch)


@cli.command()
def provision(
    address: Annotated[
        str, typer.Argument(metavar="HOST[:PORT]", help="The server, as devices reach it.")
    ],
    devices: Annotated[list[str], typer.Argument(metavar="DEVICE...", help="The devices' names.")],
    out: Annotated[Path, typer.Option(help="Give it again to add devices.")] = Path("federation"),
    transport: Annotated[
        str | None, typer.Option(help="grpc or https. By default the installed Flower's.")
    ] = None,
    control_port: ControlPort = None,
) -> None:
    """Write the keys, certificates and start commands of a secure federation."""
    from fedsys.provision import provision

    link = provision(address, devices, expand_home(out), transport, control_port)
    warn_of_expiry(expand_home(out) / "server")
    print(
        f"Devices reach the server at {link.address}, over {link.transport}.\n"
        f"1. Copy {out / 'server'} to the server, run its start.sh, then its register.sh.\n"
        f"2. Copy each folder in {out / 'devices'} to its device, put the pictures in data/ "
        "there, and run its start.sh.\n"
        "3. On the server, start a run with flwr.sh. See docs/deployment.md."
    )


@cli.command(context_settings=PASSES_ON)
def device(
    context: typer.Context,
    signed_by: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The operator's signing.pub.")
    ] = None,
) -> None:
    """Run a device with a warm worker, as its start.sh does. It takes flower-supernode's flags."""
    from fedsys.provision.keys import read_signer
    from fedsys.runtime.device.supernode import run_device

    if not signed_by and "--insecure" not in context.args:
        raise fedsys.InputError(
            "Without --signed-by, this device would run anyone's code. Run `fedsys fleet upgrade` "
            "on the server, and copy the files that it writes for this device here."
        )
    warn_of_expiry(Path())
    run_device(context.args, read_signer(signed_by) if signed_by else None)


@cli.command()
def doctor() -> None:
    """Show what this machine will run on, and check the kernels on it."""
    from fedsys.app.doctor import examine

    problems = []
    for finding in examine():
        print(finding)
        problems += [finding.text] * finding.fatal
    if problems:
        raise fedsys.RunError(f"On this machine, {'; '.join(problems)}.")


@cli.command("list")
def list_() -> None:
    """Show the presets and studies, and the names that a config can choose from."""
    from fedsys.app.doctor import format_catalogue

    print(format_catalogue())


def _read_pictures(paths: list[Path], conversion: "Conversion") -> Iterator[tuple[Path, "Image"]]:
    """Name each picture that cannot be read, go on with the rest, and fail at the end."""
    from fedsys.data.readers.listing import File, list_files
    from fedsys.data.readers.pictures import SUFFIXES, read_picture

    def list_pictures(path: Path) -> list[Path]:
        files = list_files(path) if path.is_dir() else []
        return [path / file.name for file in files if file.suffix in SUFFIXES] or [path]

    paths = [found for path in paths for found in list_pictures(path)]
    failures = 0
    for path in paths:
        try:
            if path.is_dir():
                raise fedsys.InputError(f"{path} is a folder with no pictures in it.")
            yield path, read_picture(File.on_disk(path), conversion)
        except fedsys.InputError as error:
            failures += 1
            print(f"Error: {error}", file=sys.stderr)
    if failures:
        raise fedsys.InputError(f"{failures} of {len(paths)} image(s) could not be read.")


def _quote(cell: Path | str) -> str:
    """Quoted, if a tab or a line break in it would pass for the next column or image."""
    return str(cell) if str(cell).isprintable() else json.dumps(str(cell))


def main() -> None:
    # µ, κ or a picture's name must not end a run on a terminal that cannot show it.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        cli()
    except OSError as error:
        print(f"Error: {error}. Once that is mended, a run goes on by --resume.", file=sys.stderr)
        sys.exit(1)
    except ModuleNotFoundError as error:  # as on a device, which installs only what it trains with
        print(f"Error: {error}. This command needs it, so install it.", file=sys.stderr)
        sys.exit(1)
    except (fedsys.InputError, fedsys.RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, fedsys.InputError) else 1)
