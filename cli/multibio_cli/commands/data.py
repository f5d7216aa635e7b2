"""The commands that prepare data: `register`, `convert` and `manifest`."""

from pathlib import Path
from typing import Annotated

import typer

import multibio
from multibio_cli import options
from multibio_cli.arguments import load_registry, parse_assignments, parse_metadata, parse_settings
from multibio_cli.terminal import ExitStatus, print_json, print_table, print_text


def register_images(
    moving_path: Annotated[
        Path,
        typer.Argument(metavar="MOVING", help="The image to transform, such as the visible one."),
    ],
    fixed_path: Annotated[
        Path, typer.Argument(metavar="FIXED", help="The image that MOVING is aligned to.")
    ],
    output_path: Annotated[
        Path | None,
        typer.Option("--out", metavar="IMAGE", help="Write the registered image to this file."),
    ] = None,
    registrar: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The registration component. `multibio list` shows them as registrars.",
        ),
    ] = "nmi",
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="PARAM=VALUE",
            help="Set a parameter of the registrar. Can be repeated.",
        ),
    ] = None,
    plugin_files: options.PluginFiles = None,
    device: options.Device = "cpu",
    json_output: options.JsonOutput = False,
) -> None:
    """Align one image to another, and print the transform.

    The affine transform maps the coordinates of FIXED to those of MOVING.

    \b
    Example:
      multibio register visible.png thermal.png --out aligned.png
    """
    if output_path and output_path.resolve() in (moving_path.resolve(), fixed_path.resolve()):
        raise multibio.InputError(f"{output_path}: --out must not be one of the input images")
    parameters = parse_settings(settings, "PARAM=VALUE")
    registry = load_registry(plugin_files=plugin_files)
    try:
        registered = multibio.register(
            moving_path, fixed_path, registrar, parameters, registry, device
        )
    except multibio.Failure as failure:
        message = f"{moving_path} was not registered to {fixed_path}: {failure}"
        typer.echo(multibio.printable(message), err=True)
        if json_output:
            print_json({"matrix": None, "reason": failure.reason, "detail": failure.detail})
        raise typer.Exit(ExitStatus.NO_DECISION) from failure
    if output_path:
        multibio.write_image(output_path, registered.data)

    matrix = registered.notes["matrix"].tolist()
    if json_output:
        print_json({"matrix": matrix})
        return
    print_text("Transform from the fixed image's (x, y, 1) to the moving image's (x, y):")
    print_table([["", *(f"{value:.4f}" for value in row)] for row in matrix])
    if output_path:
        print_text(f"Wrote {output_path}")


def convert_sample(
    sample_path: Annotated[
        Path, typer.Argument(metavar="SAMPLE", help="A fingerprint image, or a minutiae record.")
    ],
    output_format: Annotated[
        str,
        typer.Option(
            "--to",
            metavar="FORMAT",
            help="The output format: iso-19794-2, ansi-378, or one that a plugin registers.",
        ),
    ],
    output_path: Annotated[Path, typer.Option("--out", metavar="FILE", help="The file to write.")],
    metadata: Annotated[
        list[str] | None,
        typer.Option(
            "--meta",
            metavar="NAME=VALUE",
            help="Metadata of the sample, such as dpi=500 or position=right-index. Can be "
            "repeated.",
        ),
    ] = None,
    plugin_files: options.PluginFiles = None,
    json_output: options.JsonOutput = False,
) -> None:
    """Convert a sample to a standard interchange format.

    \b
    Example:
      multibio convert finger.png --to iso-19794-2 --out finger.iso
    """
    content = multibio.convert(
        sample_path,
        output_format,
        meta=parse_metadata(metadata),
        registry=load_registry(plugin_files=plugin_files),
        save=output_path,
    )
    if json_output:
        print_json({"file": str(output_path), "bytes": len(content)})
    else:
        print_text(f"Wrote {output_path}: {len(content)} bytes")


def write_manifest(
    patterns: Annotated[
        list[str],
        typer.Argument(
            metavar="MODALITY=PATTERN",
            help="One path pattern per modality, such as visible='rgb/{subject}-{sample}.jpg'. "
            "Each {field} becomes a column. * matches any text within a name, and **/ "
            "matches any number of directories.",
        ),
    ],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The manifest file to write.")
    ] = Path("manifest.csv"),
    root_directory: Annotated[
        Path,
        typer.Option("--root", metavar="DIR", help="The directory that patterns are relative to."),
    ] = Path(),
    json_output: options.JsonOutput = False,
) -> None:
    """Build a manifest of samples from their file names.

    \b
    Example:
      multibio manifest visible='{subject}/*.jpg' --out people.csv
    """
    syntax = "MODALITY=PATTERN, such as visible='{subject}/*.png'"
    pattern_by_modality = parse_assignments(patterns, syntax)
    manifest = multibio.build_manifest(pattern_by_modality, root_directory)
    manifest.write(output_path)

    subject_count = manifest.table["subject"].n_unique()
    missing_counts = {
        modality: int((manifest.table[modality] == "").sum()) for modality in pattern_by_modality
    }
    if json_output:
        print_json(
            {
                "manifest": str(output_path),
                "rows": len(manifest),
                "subjects": subject_count,
                "missing": missing_counts,
            }
        )
        return
    print_text(f"Wrote {output_path}: {len(manifest)} rows of {subject_count} subjects")
    for modality, missing_count in missing_counts.items():
        if missing_count:
            print_text(f"{missing_count} row(s) have no {modality} file")
