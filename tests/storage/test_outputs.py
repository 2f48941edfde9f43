from pathlib import Path

import pytest

from densecap_d2.errors import OutputError
from densecap_d2.storage.outputs import is_own, remove_output, require_replaceable, write_output


def write(path, content, command="convert"):
    with write_output(path, command) as stream:
        stream.write(content)


def test_a_stored_receipt_still_vouches_for_its_file(tmp_path):
    (tmp_path / "a.json").write_bytes(b"abc")
    checksum = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    (tmp_path / ".a.json.densecap").write_text(f"1 {checksum} convert\n")
    assert is_own(tmp_path / "a.json", "convert")
    assert not is_own(tmp_path / "a.json", "predict")


def test_only_the_same_command_replaces_or_removes_an_unchanged_output(tmp_path):
    (path := tmp_path / "a.json").touch()  # as `mktemp` leaves it
    write(path, b"1")
    write(path, b"2")
    with pytest.raises(OutputError, match="`densecap predict` did not write it"):
        write(path, b"3", "predict")
    path.write_bytes(b"4")
    with pytest.raises(OutputError, match="changed since"):
        write(path, b"5")
    remove_output(path, "convert")
    assert path.read_bytes() == b"4"
    path.write_bytes(b"2")
    remove_output(path, "convert")
    assert list(tmp_path.iterdir()) == []


def test_an_input_is_known_under_any_name_and_a_link_or_folder_is_never_replaced(tmp_path):
    write(path := tmp_path / "a.json", b"1")
    (tmp_path / "soft").symlink_to(path)
    (tmp_path / "hard").hardlink_to(path)
    (tmp_path / "dangling").symlink_to(tmp_path / "absent")
    for name in ("soft", "hard", f"../{tmp_path.name}/a.json"):
        with pytest.raises(OutputError, match="is an input"):
            require_replaceable([path], "convert", inputs=[None, "absent", tmp_path / name])
    (tmp_path / "empty").touch()
    (tmp_path / "to_empty").symlink_to(tmp_path / "empty")
    for name in ("soft", "dangling", "to_empty", "."):
        with pytest.raises(OutputError, match="in the way"):
            require_replaceable([tmp_path / name], "convert")


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_an_output_is_still_ours_wherever_its_replacement_stops(tmp_path, monkeypatch, renames):
    write(path := tmp_path / "a.json", b"old")
    left, replace = iter(range(renames)), Path.replace

    def stopping(self, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", stopping)
    with pytest.raises(KeyboardInterrupt):
        write(path, b"new")
    assert path.read_bytes() == (b"new" if renames == 2 else b"old")
    assert is_own(path, "convert")
