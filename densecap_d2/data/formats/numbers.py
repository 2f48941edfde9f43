"""Numbers in a table's cells, where a comma or a point may mark decimals or thousands."""

import re

from ...errors import InputError

_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = re.compile(r"[+-]?\d*\.?\d+([eE][+-]?\d+)?")


class Numbers:
    """Reads one file's numbers. Its other cells may settle what "1.234" alone leaves open."""

    def __init__(self, delimiter: str, *, in_lists: bool) -> None:
        self._in_lists = in_lists
        self._usual_mark = "," if delimiter == ";" else "."
        self._sure_marks: set[str] = set()
        self._doubts: dict[str, str] = {}

    def read(self, cell: str, place: str) -> str | list[str]:
        """The cell with a decimal point; or the numbers of a cell such as "[1, 2, 3, 4]"."""
        if self._in_lists:
            return cell and re.split(r"[\s,]+", cell.strip("[]() "))
        mark = max(".,", key=cell.rfind)
        if mark not in cell:
            return cell
        if not _COULD_BE_THOUSANDS.fullmatch(cell):
            self._sure_marks.add(mark)
        elif mark not in self._doubts:
            readings = f"{cell.replace(mark, '')} or {cell.replace(mark, '.')}"
            self._doubts[mark] = f'{place} is "{cell}", which could be {readings}.'
        number = cell.replace("." if mark == "," else ",", "").replace(",", ".")
        return number if _NUMBER.fullmatch(number) else cell

    def require_certain(self) -> None:
        """Call it after the last cell."""
        for mark, doubt in self._doubts.items():
            if mark not in (self._sure_marks or self._usual_mark):
                raise InputError(f"{doubt} Save the numbers without marks for thousands.")
