"""Writes photographs' descriptions as a CSV file for a spreadsheet."""

import codecs
import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ...storage.outputs import write_output

# A spreadsheet would take such a cell for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(r"\s*([-+=@]|([\W_]*\d[\W\d_e]*|true|false)\s*$)", re.IGNORECASE)


def write_description_table(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Write a row for each record of `densecap describe`."""
    with write_output(path, "describe") as stream:
        # Excel needs the byte order mark to read UTF-8. A file's name need not be valid text.
        text = codecs.getwriter("utf-8-sig")(stream, "backslashreplace")
        table = csv.writer(text, quoting=csv.QUOTE_ALL)
        table.writerow(["file_name", "caption", "keywords", "regions"])
        for record in records:
            regions = (f"{x['caption']} {list(map(round, x['bbox']))}" for x in record["regions"])
            lists = ", ".join(record["keywords"]), " | ".join(regions)
            table.writerow(map(_as_text, [record["file_name"], record["caption"], *lists]))


def _as_text(cell: str) -> str:
    return f"'{cell}" if _NOT_TEXT.match(cell) else cell
