"""The Files panel of models and runs: browsing the server's folders, saving, loading, and transfers."""

from nbnn.views.files.commands import perform

__all__ = ["perform"]
