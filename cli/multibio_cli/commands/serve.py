"""The command that runs the HTTP service: `serve`."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from multibio import InputError
from multibio_cli import options
from multibio_cli.arguments import load_model, load_registry, open_gallery
from multibio_cli.help_panels import Panel

BYTES_PER_MEGABYTE = 1e6
TOKEN_ENTROPY_BYTES = 32


def serve_model(
    model_name: options.ModelName = None,
    gallery_path: Annotated[
        Path | None,
        typer.Option(
            "--gallery",
            metavar="FILE",
            help="The gallery to enrol into, verify against and search. The first enrolment "
            "creates it.",
        ),
    ] = None,
    port: Annotated[
        int,
        typer.Option(
            metavar="PORT",
            min=0,
            max=65535,
            help="The TCP port to listen on. 0 selects a free port.",
        ),
    ] = 8000,
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS",
            help="The address to listen on. The default is reachable only from this machine.",
        ),
    ] = "127.0.0.1",
    max_upload_megabytes: Annotated[
        float,
        typer.Option(
            "--max-upload",
            metavar="MB",
            min=0,
            help="The maximum size of a request, in megabytes. A larger one gets status 413.",
            rich_help_panel=Panel.LIMITS,
        ),
    ] = 20,
    queue_size: Annotated[
        int,
        typer.Option(
            "--queue",
            metavar="N",
            min=0,
            help="The maximum number of requests that wait for a worker. Further requests get "
            "status 503.",
            rich_help_panel=Panel.LIMITS,
        ),
    ] = 64,
    read_timeout_seconds: Annotated[
        float,
        typer.Option(
            "--read-timeout",
            metavar="SECONDS",
            min=0.1,
            help="The timeout for a client that stalls while it sends a request or reads a "
            "response.",
            rich_help_panel=Panel.LIMITS,
        ),
    ] = 20,
    shutdown_timeout_seconds: Annotated[
        int,
        typer.Option(
            "--shutdown-timeout",
            metavar="SECONDS",
            min=0,
            help="The time to wait for requests in progress after SIGTERM or Ctrl+C.",
            rich_help_panel=Panel.LIMITS,
        ),
    ] = 5,
    root_path: Annotated[
        str,
        typer.Option(
            metavar="PREFIX",
            help="The path prefix that a reverse proxy strips from requests, such as /bio.",
        ),
    ] = "",
    worker_count: options.WorkerCount = None,
    key_file: options.KeyFile = None,
    registry_files: options.RegistryFiles = None,
    plugin_files: options.PluginFiles = None,
    device: options.Device = "cpu",
) -> None:
    """Serve verification, enrolment and identification over HTTP.

    Requests need the bearer token in the environment variable MULTIBIO_TOKEN. If that is unset, a
    token is generated and printed. The page /docs describes the endpoints.

    \b
    Example:
      multibio serve face-deep --gallery people.gallery --port 8000
    """
    import secrets

    try:
        from multibio_cli.service.app import create_app
        from multibio_cli.service.limits import ServiceLimits
        from multibio_cli.service.log import RequestLog
        from multibio_cli.service.server import create_listener, run_server
        from multibio_cli.service.startup import prepare_model
    except ImportError as error:
        raise InputError(f"serve needs multibio's 'serve' extra: {error}") from error
    root_path = _parse_root_path(root_path)

    registry = load_registry(registry_files, plugin_files)
    gallery = None
    if gallery_path:
        gallery = open_gallery(gallery_path, model_name, registry, key_file, device)
        model = gallery.model
    else:
        model = load_model(model_name, registry, device)
    prepare_model(model)
    model.name = "the model"  # error responses quote the name, which may be a server path

    banner = ""
    token = os.environ.get("MULTIBIO_TOKEN", "").strip()
    if not token:
        token = secrets.token_urlsafe(TOKEN_ENTROPY_BYTES)
        banner = f"The token is {token}\n"
    limits = ServiceLimits(
        worker_count=worker_count or model.workers.count,
        queue_size=queue_size,
        max_request_bytes=int(max_upload_megabytes * BYTES_PER_MEGABYTE),
        read_timeout_seconds=read_timeout_seconds,
        shutdown_timeout_seconds=shutdown_timeout_seconds,
    )
    log = RequestLog()
    app = create_app(model, gallery, token, limits, log, root_path)
    listener = create_listener(host, port)
    url_host = f"[{host}]" if ":" in host else host
    base_url = f"http://{url_host}:{listener.getsockname()[1]}"
    banner += f"Listening on {base_url}; the endpoints are documented at {base_url}/docs\n"
    run_server(app, listener, limits, log, root_path, banner)


def _parse_root_path(text: str) -> str:
    root_path = text.rstrip("/")
    if not re.fullmatch(r"(/[\w.~%@:+-]+)*", root_path, re.ASCII):
        raise InputError(f"--root-path must be a URL path such as /bio, not {root_path!r}")
    return root_path
