"""The Jupyter server extension: it looks into files for JupyterLab, and stands between it and the kernels' runs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jupyter_server.serverapp import ServerApp


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: "ServerApp") -> None:
    # Not at the top, because the process that draws has no use for Tornado and Jupyter.
    from nbnn.server.handlers import add_handlers

    add_handlers(server)
