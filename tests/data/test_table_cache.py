import os
import pickle

import pytest

from densecap_d2.data import formats, read_annotations, survey
from densecap_d2.data.datasets import usable
from densecap_d2.data.formats import table_cache

CONTENT = "file_name,x,y,width,height,caption\n" + "".join(
    f"{n % 3}.jpg,{n},0,{n % 7},5,dog number {n}\n" for n in range(3000)
)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(table_cache, "_MIN_BYTES", 0)
    (tmp_path / "regions.csv").write_text(CONTENT)
    return tmp_path / "regions.csv"


def test_a_second_start_reads_neither_the_file_nor_its_phrases(path, monkeypatch):
    parsed = formats._read(path, formats.ReadOptions())
    expected = list(parsed), survey(parsed, 5)
    survey(read_annotations(path), 5)
    with monkeypatch.context() as patch:
        patch.delattr(formats, "reader_of")
        patch.delattr(usable, "tokenize")
        table = read_annotations(path)
        assert (list(table), survey(table, 5)) == expected
    assert survey(table, 2).phrases == 0
    assert survey(table[:1], 5) == survey(parsed[:1], 5)


def test_a_changed_file_is_noticed_even_at_the_same_size_and_date(path, tmp_path):
    read_annotations(path)
    status = path.stat()
    path.write_text(CONTENT.replace("dog", "cat"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read_annotations(path).phrases(0)[0] == "cat number 0"
    assert len(list((tmp_path / "cache" / "tables").glob("*/*"))) == 1


def test_a_damaged_or_unwritable_cache_is_no_obstacle(path, monkeypatch):
    table = read_annotations(path)
    expected, folder = list(table), table.folder
    del table
    (folder / "boxes.npy").write_bytes((folder / "boxes.npy").read_bytes()[:999])
    assert list(read_annotations(path)) == expected
    monkeypatch.setenv("DENSECAP_CACHE", str(path))
    assert list(read_annotations(path)) == expected


def test_a_worker_is_sent_the_tables_place_and_not_its_arrays(path):
    table = read_annotations(path)[1:]
    sent = pickle.dumps(table)
    assert len(sent) < 2000
    assert list(pickle.loads(sent)) == list(table)
