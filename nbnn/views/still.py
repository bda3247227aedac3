"""A view without a kernel."""

import base64
import html
import io
from dataclasses import dataclass, replace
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
    details: str = ""
    """Text below the picture, such as settings or code."""

    def with_details(self, more: str) -> "Still":
        return replace(self, details="\n\n".join(filter(None, (self.details, more))))

    def mimebundle(self) -> MimeBundle:
        data: dict[str, Any] = {"text/plain": "\n\n".join(filter(None, (self.text, self.details)))}
        metadata: dict[str, Any] = {}
        if self.svg is not None:
            data["image/svg+xml"] = self.svg
        if self.png is not None:
            data["image/png"] = base64.b64encode(self.png).decode()
            # A PNG's header holds its width in bytes 16 to 20.
            metadata["image/png"] = {"width": int.from_bytes(self.png[16:20]) // 2}
        if self.png is not None and self.details:
            picture = f'src="data:image/png;base64,{data["image/png"]}" width="{metadata["image/png"]["width"]}"'
            data["text/html"] = f'<img {picture} alt="{html.escape(self.text)}"><pre>{html.escape(self.details)}</pre>'
        return data, metadata
