"""The check that a cluster's worker runs the same multibio as the client."""

from collections.abc import Callable
from importlib.metadata import version

from multibio.engine.code_hash import hash_module_code


def create_version_check() -> Callable[[], None]:
    """Return a function that raises `ImportError` on a worker with another multibio, or none.

    The function is nested so that it is pickled by value, and runs whatever the worker has.
    """
    client_version = version("multibio")
    client_hash = hash_module_code("multibio")
    advice = f"install this machine's multibio {client_version} on every worker, and restart them"

    def check_version() -> None:
        from importlib.metadata import version
        from socket import gethostname

        worker = f"a worker on {gethostname()}"
        try:
            worker_version = version("multibio")
            from multibio.engine.code_hash import hash_module_code
        except ImportError as error:
            raise ImportError(f"{worker} has no usable multibio ({error}); {advice}") from error
        if worker_version != client_version:
            raise ImportError(f"{worker} has multibio {worker_version}; {advice}")
        if hash_module_code("multibio") != client_hash:
            raise ImportError(f"{worker} has other source code of multibio; {advice}")

    return check_version
