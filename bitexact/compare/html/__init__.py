"""Reports as one HTML file, which has no scripts and fetches nothing."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from bitexact.compare.emulation.report import Emulation
from bitexact.compare.html.pages import check_page, emulation_page
from bitexact.compare.report import CheckReport
from bitexact.errors import InputError
from bitexact.files import PathLike, replacing

__all__ = ["check_destination", "write_html"]

_OPENING = b'<!doctype html>\n<html lang="en" data-generator="bitexact">'


def check_destination(path: PathLike) -> None:
    """A report replaces only an earlier one, or an empty file, so no input is ever at risk."""
    path = Path(path)
    if path.is_file():
        with path.open("rb") as file:
            is_spare = file.read(len(_OPENING)) in (b"", _OPENING)
    else:
        is_spare = not path.exists()
    if not is_spare:
        raise InputError(f"will not overwrite {path}: it is not a report of bitexact's")


def write_html(report: Emulation | CheckReport, path: PathLike) -> None:
    """The file is replaced in one step."""
    check_destination(path)
    environment = Environment(
        loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["number"] = lambda count: "?" if count is None else f"{count:,}"
    if isinstance(report, CheckReport):
        name, values, dumps = "check.html", check_page(report), [result.dump for result in report.results]
    else:
        name, values, dumps = "emulation.html", emulation_page(report), []
    page = environment.get_template(name).render(report=report, **values)
    with replacing(Path(path), dumps) as new:
        new.write_bytes(page.encode(errors="backslashreplace"))  # a file's name need not be Unicode
