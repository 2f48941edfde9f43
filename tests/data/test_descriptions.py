"""The CSV file of descriptions, as a spreadsheet would meet it."""

import csv

from densecap_d2.data.formats.descriptions import write_description_table

NOT_TEXT = ["=1+1", " +A1", "-2+3", "\t@SUM(1)", "007", "1/2", "1e5", "50%", "TRUE"]
TEXT = ['a "café", and\n犬', "2024/dog.jpg", "7up", "e", "truest", ""]


def test_every_cell_stays_text(tmp_path):
    region = {"bbox": [1.2, 2.6, 3, 4], "caption": "=a dog"}
    records = [
        {"file_name": text, "caption": text, "keywords": [text], "regions": [region, region]}
        for text in [*NOT_TEXT, *TEXT, "caf\udce9.jpg"]
    ]
    write_description_table(path := tmp_path / "table.csv", records)
    assert path.read_bytes().count(b"\xef\xbb\xbf") == 1
    with path.open(encoding="utf-8-sig", newline="") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["file_name", "caption", "keywords", "regions"]
    expected = [*(f"'{text}" for text in NOT_TEXT), *TEXT, r"caf\udce9.jpg"]
    assert rows == [
        [text] * 3 + ["'=a dog [1, 3, 3, 4] | =a dog [1, 3, 3, 4]"] for text in expected
    ]
