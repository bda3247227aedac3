"""Turns whatever goes wrong with the contents of a file into a FormatError."""

from collections.abc import Iterator
from contextlib import contextmanager

from nbnn.errors import FormatError


@contextmanager
def faults_of(subject: str) -> Iterator[None]:
    """Readers say what is wrong, and leave it to their caller to name the file."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{subject}: {error}") from None


@contextmanager
def blamed_on_file(place: str = "", sparing: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Layers and ops check their own arguments, with errors of all kinds. From a file, each is a fault of the file."""
    try:
        yield
    except sparing:
        raise
    except KeyError as error:
        raise FormatError(f"{place}{error} is missing or unknown.") from error
    except Exception as error:
        raise FormatError(f"{place}{str(error) or type(error).__name__}") from error
