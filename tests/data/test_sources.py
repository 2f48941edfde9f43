from densecap_d2.data.media.sources import find_sources


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_what_a_folder_holds_besides_images_is_counted(tmp_path, caplog):
    images = ["a.HEIC", "b.avif", "c.mov", "more/d.jpg"]
    touch(tmp_path / "photos", *images, "e.CR2", "more/f.cr2", "README", "._a.jpg", ".git/g.jpg")
    touch(tmp_path, "elsewhere/h.jpg")
    (tmp_path / "photos" / "album").symlink_to(tmp_path / "elsewhere")
    sources = find_sources([str(tmp_path / "photos")], videos=True)
    assert [source.name for source in sources] == [f"photos/{name}" for name in images]
    files, hidden, linked = caplog.messages
    assert files.endswith("passed over 4 file(s): 2 .cr2, 1 hidden, 1 with no ending.")
    assert "1 hidden folder(s)" in hidden
    assert f"1 symlinked folder(s): {tmp_path}/photos/album." in linked

    caplog.clear()
    assert find_sources([f"{tmp_path}/photos/album/"], videos=True)[0].name == "album/h.jpg"
    assert caplog.messages == []


def test_names_hold_only_as_much_of_a_path_as_tells_them_apart(tmp_path):
    names = ["home/day1/a.jpg", "home/day2/a.jpg", "disk/b.jpg"]
    touch(tmp_path, *names)
    sources = find_sources([str(tmp_path / name) for name in names], videos=False)
    assert [source.name for source in sources] == ["day1/a.jpg", "day2/a.jpg", "b.jpg"]
