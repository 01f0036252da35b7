"""Read the size of an image or a PDF that a request holds in base64."""

import base64
import io
from contextlib import suppress

# The API's limit on width and height. A header with a larger value is corrupt.
_MAX_SIDE_PIXELS = 8000


def read_image_size(data: str) -> tuple[int, int] | None:
    """Return the width and height from the image's header, or None if it cannot be parsed."""
    import imagesize

    # Both libraries raise errors of many kinds on corrupt files.
    with suppress(Exception):
        width, height = imagesize.get(io.BytesIO(base64.b64decode(data)))
        if 0 < width <= _MAX_SIDE_PIXELS and 0 < height <= _MAX_SIDE_PIXELS:
            return int(width), int(height)
    return None


def count_pdf_pages(data: str) -> int:
    """Return the number of pages, or 0 if the PDF cannot be parsed."""
    import logging

    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    with suppress(Exception):
        return len(pypdf.PdfReader(io.BytesIO(base64.b64decode(data))).pages)
    return 0
