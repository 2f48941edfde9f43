"""Sidecars as ExifTool reads them back, beside those that other programs wrote."""

import os
import resource
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from densecap_d2.data import read_image
from densecap_d2.engine.inference.sidecars import SidecarWriter
from densecap_d2.engine.inference.sidecars.packet import Packet
from densecap_d2.errors import InputError

from ..exiftool import exiftool, read_tags
from ..helpers import ROOT

ODD = 'a <b>café</b> & "犬"'
DOG = {
    "caption": "a dog on a lawn",
    "keywords": ["dog", "lawn"],
    "regions": [{"bbox": [8, 12, 16, 24], "caption": "a brown dog", "name": "dog"}],
    "width": 64,
    "height": 48,
}
CAT = DOG | {
    "caption": ODD,
    "keywords": ["cat", "lawn"],
    "regions": [{"bbox": [-8, 0, 40, 96], "caption": ODD}, {"bbox": [70, 0, 9, 9], "caption": "x"}],
}
FACE = "{Name=Ada,Type=Face,Area={X=0.5,Y=0.5,W=0.1,H=0.2,Unit=normalized}}"
REGION_INFO = f"-RegionInfo={{AppliedToDimensions={{W=64,H=48,Unit=pixel}},RegionList=[{FACE}]}}"
# This has the attributes and nested descriptions that Lightroom and digiKam write.
THEIRS = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="XMP Core 4.4.0-Exiv2">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <!-- a remark -->
  <rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:own="urn:own/"
    xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/"
    xmp:Rating="4" own:Shelf="B&#xA;7" crs:Exposure2012="+0.50"/>
  <rdf:Description rdf:about="" xmlns:d="http://purl.org/dc/elements/1.1/"
    xmlns:digiKam="http://www.digikam.org/ns/1.0/" xmlns:a="http://ns.adobe.com/xmp/sType/Area#"
    xmlns:stDim="http://ns.adobe.com/xap/1.0/sType/Dimensions#"
    xmlns:mwg-rs="http://www.metadataworkinggroup.com/schemas/regions/">
   <d:description><rdf:Alt><rdf:li xml:lang="x-default">Omas Größte</rdf:li></rdf:Alt>
   </d:description>
   <d:subject><rdf:Bag><rdf:li>Dog</rdf:li><rdf:li>Ada</rdf:li></rdf:Bag></d:subject>
   <digiKam:TagsList><rdf:Seq><rdf:li>Pets/Dog</rdf:li><rdf:li>Ada</rdf:li></rdf:Seq>
   </digiKam:TagsList>
   <mwg-rs:Regions><rdf:Description>
    <mwg-rs:AppliedToDimensions stDim:w="640" stDim:h="480" stDim:unit="pixel"/>
    <mwg-rs:RegionList><rdf:Bag><rdf:li><rdf:Description mwg-rs:Name="Ada" mwg-rs:Type="Face">
     <mwg-rs:Area a:x="0.5" a:y="0.5" a:w="0.1" a:h="0.2" a:unit="normalized"/>
    </rdf:Description></rdf:li></rdf:Bag></mwg-rs:RegionList>
   </rdf:Description></mwg-rs:Regions>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>"""


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "photo.jpg")
    return tmp_path / "photo.jpg"


@pytest.fixture
def sidecar(photo):
    return photo.with_name("photo.jpg.xmp")


def write(photo, description):
    """Write twice, and require that the second time touches no file."""
    SidecarWriter().write(photo, description)
    before = {path: path.stat().st_ino for path in photo.parent.iterdir()}
    SidecarWriter().write(photo, description)
    assert {path: path.stat().st_ino for path in photo.parent.iterdir()} == before


def regions(tags):
    return [r.get("Name") or r["Description"] for r in tags["RegionInfo"]["RegionList"]]


def with_properties(xml):
    return f"""<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"
      xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:densecap="urn:densecap_d2:xmp/"
      xmlns:mwg-rs="http://www.metadataworkinggroup.com/schemas/regions/"
      xmlns:photoshop="http://ns.adobe.com/photoshop/1.0/">
      <rdf:Description {xml}</rdf:Description></rdf:RDF>"""


def test_a_second_description_replaces_the_first_and_no_region_passes_for_a_face(photo, sidecar):
    original = photo.read_bytes()
    write(photo, DOG)
    first = shutil.copy(sidecar, photo.with_name("first.xmp"))
    write(photo, CAT)
    dog, cat = read_tags(first, sidecar)
    assert (dog["Description"], cat["Description"]) == (DOG["caption"], ODD)
    assert dog["Subject"] == dog["HierarchicalSubject"] == ["dog", "lawn"]
    assert cat["Subject"] == cat["HierarchicalSubject"] == ["cat", "lawn"]
    assert dog["RegionInfo"] == {
        "AppliedToDimensions": {"W": 64, "H": 48, "Unit": "pixel"},
        "RegionList": [
            {
                "Area": {"X": 0.25, "Y": 0.5, "W": 0.25, "H": 0.5, "Unit": "normalized"},
                "Description": "a brown dog",
                "Type": "Focus",
                "FocusUsage": "NotEvaluatedNotUsed",
            }
        ],
    }
    [cut] = cat["RegionInfo"]["RegionList"]
    assert (cut["Description"], [cut["Area"][key] for key in "XYWH"]) == (ODD, [0.25, 0.5, 0.5, 1])
    assert photo.read_bytes() == original


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_all_of_a_persons_sidecar_stays(photo, sidecar, encoding):
    sidecar.write_text(THEIRS, encoding, newline="\r\n")
    sidecar.chmod(0o640)
    write(photo, DOG)
    write(photo, CAT)
    [tags] = read_tags(sidecar)
    assert (tags["Description"], tags["Rating"], tags["Shelf"]) == ("Omas Größte", 4, "B\n7")
    assert tags["Subject"] == ["Dog", "Ada", "lawn", "cat"]
    assert tags["TagsList"] == ["Pets/Dog", "Ada", "lawn", "cat"]
    assert regions(tags) == ["Ada", ODD]
    assert tags["RegionInfo"]["AppliedToDimensions"]["W"] == 640
    assert b"<!-- a remark -->" in sidecar.read_bytes()
    assert sidecar.stat().st_mode & 0o777 == 0o640


def test_what_a_person_changes_after_us_is_theirs(photo, sidecar):
    write(photo, DOG)
    edits = ["-Description=Rex", "-Subject-=lawn", "-Subject+=Rex", "-HierarchicalSubject=Pets|dog"]
    exiftool("-overwrite_original", *edits, f"-RegionList+={FACE}", sidecar)
    write(photo, CAT)
    [tags] = read_tags(sidecar)
    assert (tags["Description"], tags["Subject"]) == ("Rex", ["dog", "Rex", "cat"])
    assert regions(tags) == ["Ada", ODD]  # digiKam reads no face after a region with no name.

    exiftool("-overwrite_original", "-Description=", "-RegionName=Ada", "-RegionName=Tom", sidecar)
    write(photo, DOG)
    [tags] = read_tags(sidecar)
    assert (tags["Description"], regions(tags)) == (DOG["caption"], ["Ada", "Tom", "a brown dog"])


def test_our_values_in_a_stored_sidecar_are_still_replaced(photo, sidecar):
    shutil.copy(ROOT / "tests" / "fixtures" / "sidecar1" / "photo.jpg.xmp", sidecar)
    write(photo, CAT)
    [tags] = read_tags(sidecar)
    assert (tags["Description"], tags["Subject"], tags["Rating"]) == (ODD, ["lawn", "cat"], 5)
    assert regions(tags) == [ODD]


def test_a_sidecar_hides_nothing_that_the_photograph_holds(photo, sidecar):
    inside = ["-XMP:Rating=3", "-XMP:Subject=Ada", "-IPTC:Keywords=Föhr", "-IPTC:City=Kiel"]
    inside += ["-EXIF:ImageDescription=Größe", "-EXIF:Artist=Bo", "-EXIF:UserComment=犬"]
    exiftool("-overwrite_original", *inside, REGION_INFO, photo)
    photo.chmod(0o400)
    write(photo, DOG)
    first = shutil.copy(sidecar, photo.with_name("first.xmp"))
    assert sidecar.stat().st_mode & 0o777 == 0o600
    exiftool("-overwrite_original", "-XMP:Rating=5", photo)
    write(photo, DOG)
    rated_again = shutil.copy(sidecar, photo.with_name("second.xmp"))
    sidecar.write_text(with_properties('photoshop:Credit="Bo">'))
    write(photo, DOG)
    new, again, existing = read_tags(first, rated_again, sidecar)
    for tags in (new, again, existing):
        assert (tags["Description"], regions(tags)) == ("Größe", ["Ada", "a brown dog"])
        assert tags["Subject"] == tags["HierarchicalSubject"] == ["Ada", "Föhr", "dog", "lawn"]
    assert (new["City"], new["Creator"], new["UserComment"]) == ("Kiel", ["Bo"], "犬")
    assert (new["Rating"], again["Rating"], existing["Credit"]) == (3, 5, "Bo")


def test_stale_xmp_in_a_photograph_does_not_overrule_its_exif(photo, sidecar):
    scan = ["-XMP:CreateDate=2020:01:02 03:04:05", "-XMP:Orientation#=3", "-XMP-tiff:ImageWidth=9"]
    exiftool("-overwrite_original", *scan, photo)
    write(photo, DOG)
    first = shutil.copy(sidecar, photo.with_name("first.xmp"))
    corrections = ["-EXIF:DateTimeOriginal=1975:06:07 08:09:10", "-EXIF:Orientation#=6"]
    exiftool("-overwrite_original", *corrections, photo)
    write(photo, DOG)
    alone, overruled = read_tags(first, sidecar)
    assert (alone["CreateDate"], alone["Orientation"]) == ("2020:01:02 03:04:05", 3)
    assert overruled.keys().isdisjoint(["CreateDate", "Orientation", "ImageWidth"])


def test_a_cameras_name_is_no_description(photo, sidecar):
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "OLYMPUS DIGITAL CAMERA     "
    Image.new("RGB", (64, 48)).save(photo, exif=exif)
    write(photo, DOG)
    assert Packet(sidecar.read_bytes()).texts("dc:description") == [DOG["caption"]]


def test_a_sidecar_of_the_short_name_is_edited_unless_it_is_a_raw_files(photo, sidecar):
    short = photo.with_name("photo.XMP")
    short.write_text(THEIRS)
    write(photo, DOG)
    assert not sidecar.exists()
    edited = shutil.copy(short, photo.with_name("edited.xmp"))

    short.write_text(THEIRS)
    photo.with_name("photo.CR2").touch()
    write(photo, DOG)
    assert short.read_text() == THEIRS
    alone, paired = read_tags(edited, sidecar)
    for tags in (alone, paired):
        assert (tags["Rating"], tags["Subject"]) == (4, ["Dog", "Ada", "lawn"])
        assert regions(tags) == ["Ada", "a brown dog"]
    assert ("Exposure2012" in alone, "Exposure2012" in paired) == (True, False)

    for path in (sidecar, photo.with_name("photo.CR2")):
        path.unlink()
    short.write_text(of_a_raw_file := with_properties('photoshop:SidecarForExtension="CR2">'))
    write(photo, DOG)
    assert (sidecar.exists(), short.read_text()) == (True, of_a_raw_file)


def test_regions_of_turned_photographs_lie_on_the_stored_pixels(tmp_path):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[8:24, 16:24] = 255
    read_image(ROOT / "tests" / "fixtures" / "format1" / "image.png")  # It lets Pillow write HEIC.
    names = [f"{n}.jpg" for n in range(1, 9)] + [f"6.{e}" for e in ("png", "webp", "tiff", "heic")]
    for name in names:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = int(name[0])
        Image.fromarray(stored).save(tmp_path / name, exif=exif.tobytes())
        upright = Image.fromarray(read_image(tmp_path / name)[:, :, 0] > 128)
        left, top, right, bottom = upright.getbbox()
        region = {"bbox": [left, top, right - left, bottom - top], "caption": "a white patch"}
        size = {"width": upright.width, "height": upright.height}
        write(tmp_path / name, DOG | size | {"regions": [region]})
    for tags in read_tags(*(tmp_path / f"{name}.xmp" for name in names)):
        assert tags["RegionInfo"]["AppliedToDimensions"] == {"W": 64, "H": 48, "Unit": "pixel"}
        area = tags["RegionInfo"]["RegionList"][0]["Area"]
        pixels = np.multiply([area[key] for key in "XYWH"], [64, 48, 64, 48])
        assert pixels == pytest.approx([20, 16, 8, 16], abs=0.01), tags["FileName"]


def test_bare_texts_in_the_place_of_lists_are_kept(photo, sidecar):
    sidecar.write_text(with_properties('dc:description="Rex"><dc:subject>Ada</dc:subject>'))
    write(photo, DOG)
    [tags] = read_tags(sidecar)
    assert (tags["Description"], tags["Subject"]) == ("Rex", ["Ada", "dog", "lawn"])


@pytest.mark.parametrize("name", ["photo.jpg.xmp", "photo.xmp"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (THEIRS.partition("<d:subject>")[0], "not valid XML .* line 14"),
        ("", "not valid XML"),
        ("<html/>", "not XMP"),
        ('<!DOCTYPE a [<!ENTITY e "text">]>' + with_properties(">&e;"), "no DOCTYPE"),
        (with_properties("><mwg-rs:Regions>Ada</mwg-rs:Regions>"), "not one structure"),
        (with_properties("><dc:subject><dc:a>b</dc:a></dc:subject>"), "dc:subject is not a list"),
        (with_properties('densecap:SidecarFormat="2">'), "Upgrade densecap_d2"),
    ],
    ids=range(7),
)
def test_a_sidecar_that_cannot_be_understood_is_left_alone(photo, name, content, cause):
    photo.with_name(name).write_text(content)
    with pytest.raises(InputError, match=f"^{name} is left alone, as .*{cause}"):
        write(photo, DOG)
    assert photo.with_name(name).read_text() == content
    assert sorted(os.listdir(photo.parent)) == ["photo.jpg", name]


def test_a_failed_write_or_a_read_only_sidecar_loses_nothing_and_a_link_stays_one(photo, sidecar):
    (target := photo.with_name("elsewhere")).write_text(THEIRS)
    sidecar.symlink_to(target)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        with pytest.raises(InputError, match=r"photo\.jpg\.xmp .* \(File too large\)"):
            write(photo, DOG)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    target.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        write(photo, DOG)
    assert target.read_text() == THEIRS
    target.chmod(0o644)
    write(photo, DOG)
    assert sidecar.is_symlink()
    assert "a brown dog" in target.read_text()


TEXTS = st.text(max_size=6) | st.sampled_from(["Dog", "dog", "Ada", "Omas Größte", "Pets/Dog"])
BOXES = st.lists(st.sampled_from([-9, 0, 8.5, 40]), min_size=4, max_size=4)
DESCRIPTIONS = st.fixed_dictionaries(
    {
        "caption": TEXTS,
        "keywords": st.lists(TEXTS, max_size=3),
        "regions": st.lists(st.fixed_dictionaries({"bbox": BOXES, "caption": TEXTS}), max_size=2),
    }
)


@settings(max_examples=25)
@given(st.lists(DESCRIPTIONS, min_size=1, max_size=3), st.booleans())
def test_earlier_runs_leave_no_trace(photo, sidecar, earlier, has_description):
    def after(descriptions):
        sidecar.write_text(THEIRS if has_description else THEIRS.replace("Omas Größte", ""))
        for description in descriptions:
            SidecarWriter().write(photo, DOG | description)
        packet = Packet(sidecar.read_bytes())
        lists = ("dc:description", "dc:subject", "digiKam:TagsList", "densecap:WrittenRegions")
        count = len(packet.structure("mwg-rs:Regions").array("mwg-rs:RegionList"))
        return [sorted(packet.texts(name)) for name in lists], count

    assert after([*earlier, CAT]) == after([CAT])
