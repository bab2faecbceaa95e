"""The smallest files of each kind that can be attached."""

from base64 import b64decode
from io import BytesIO

from pypdf import PdfWriter

PNG = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def pdf(pages=1):
    writer, file = PdfWriter(), BytesIO()
    for _ in range(pages):
        writer.add_blank_page(72, 72)
    writer.write(file)
    return file.getvalue()
