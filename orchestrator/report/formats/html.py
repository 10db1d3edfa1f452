"""The report as one page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Mapping

import jinja2
from PIL import Image

from orchestrator.report.document import Section
from orchestrator.report.figures.canvas import DPI
from orchestrator.wording import printable

_PIXELS_PER_INCH = 100  # on the page, so that text is equally large in every figure


def page(document: Section, files: Mapping[str, bytes]) -> str:
    def picture(name: str) -> dict[str, object]:
        png = files[f"figures/{name}.png"]
        width, height = (
            side * _PIXELS_PER_INCH // DPI for side in Image.open(io.BytesIO(png)).size
        )
        return {"data": base64.b64encode(png).decode(), "width": width, "height": height}

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": printable, "kind": lambda block: type(block).__name__}
    template = environment.get_template("page.html.jinja")
    return template.render(document=document, picture=picture)
