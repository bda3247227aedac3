"""A view without a kernel."""

import base64
import io
from dataclasses import dataclass
from typing import Any

from PIL import Image

MimeBundle = tuple[dict[str, Any], dict[str, Any]]


def as_png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "png")
    return file.getvalue()


def png_in_base64(image: Image.Image) -> str:
    return base64.b64encode(as_png(image)).decode()


def small_png(image: Image.Image) -> bytes:
    """A diagram has few colours, so a palette costs nothing visible and saves most of the bytes."""
    return as_png(image.convert("RGB").quantize(128))


@dataclass(frozen=True)
class Still:
    text: str
    svg: str | None = None
    png: bytes | None = None
    """At twice the size it is shown at."""

    def mimebundle(self) -> MimeBundle:
        data: dict[str, Any] = {"text/plain": self.text}
        metadata: dict[str, Any] = {}
        if self.svg is not None:
            data["image/svg+xml"] = self.svg
        if self.png is not None:
            data["image/png"] = base64.b64encode(self.png).decode()
            # A PNG's header holds its width in bytes 16 to 20.
            metadata["image/png"] = {"width": int.from_bytes(self.png[16:20]) // 2}
        return data, metadata
