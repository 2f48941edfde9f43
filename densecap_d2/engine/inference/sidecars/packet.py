"""Edits single properties of an XMP packet, and leaves the rest of its XML as it is."""

import re
from collections.abc import Callable, Iterable
from copy import deepcopy

from lxml import etree
from lxml.etree import _Element as Element

from ....errors import InputError
from ....storage.files import digest

NAMESPACES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "crs": "http://ns.adobe.com/camera-raw-settings/1.0/",
    "dc": "http://purl.org/dc/elements/1.1/",
    "densecap": "urn:densecap_d2:xmp/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "stArea": "http://ns.adobe.com/xmp/sType/Area#",
    "stDim": "http://ns.adobe.com/xap/1.0/sType/Dimensions#",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
}
LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"

_WRITTEN = ("dc", "lr", "mwg-rs", "stArea", "stDim", "densecap")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_EMPTY = '<x:xmpmeta xmlns:x="{x}"><rdf:RDF xmlns:rdf="{rdf}"/></x:xmpmeta>'.format_map(NAMESPACES)


def tag(name: str) -> str:
    """Return a name such as "dc:subject" as lxml spells it, whatever prefix a file gives it."""
    prefix, _, local = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"


def as_xml_text(text: str) -> str:
    """Return a text as a packet would give it back: stripped, and without control characters."""
    return _NOT_IN_XML.sub(" ", text).strip()


def text_of(element: Element) -> str:
    """Return all the text in an element."""
    return "".join(map(str, element.itertext())).strip()


def add_element(parent: Element, name: str, text: str | None = None) -> Element:
    """Append an element, and declare its namespace if none of its parents does."""
    prefix = name.partition(":")[0]
    element = etree.SubElement(parent, tag(name), nsmap={prefix: NAMESPACES[prefix]})
    element.text = text and as_xml_text(text)
    return element


def add_item(array: Element, text: str) -> None:
    """Append a text to an array. In one of alternatives it is the default, which stands first."""
    item = add_element(array, "rdf:li", text)
    if array.tag == tag("rdf:Alt"):
        item.set(LANGUAGE, "x-default")
        array.insert(0, item)


def remove(element: Element) -> None:
    """Take an element out of its parent."""
    parent = element.getparent()
    assert parent is not None
    parent.remove(element)


class Fields:
    """Gives the properties of a packet, or the fields of a structure.

    XMP allows each to be an attribute or a child element, in any of several `rdf:Description`s.
    """

    def __init__(self, nodes: list[Element]) -> None:
        self._nodes = nodes

    @staticmethod
    def of(structure: Element) -> "Fields":
        """Return the fields of a property or an array item that holds a structure."""
        return Fields(structure.findall(tag("rdf:Description")) or [structure])

    def has(self, name: str) -> bool:
        """Return whether a field is there, even if it is empty."""
        return any(tag(name) in n.attrib or n.find(tag(name)) is not None for n in self._nodes)

    def texts(self, name: str) -> list[str]:
        """Return the texts of an array, or the one text of a simple field. None is blank."""
        texts = [node.get(tag(name), "").strip() for node in self._nodes]
        for element in self._elements(name):
            texts += map(text_of, element.findall(f"*/{tag('rdf:li')}") or [element])
        return list(filter(None, texts))

    def text(self, name: str) -> str:
        """Return the first of `texts`, or an empty one."""
        return next(iter(self.texts(name)), "")

    def add_text(self, name: str, text: str) -> None:
        """Add a simple field."""
        self._add(name).text = as_xml_text(text)

    def array(self, name: str, kind: str = "rdf:Bag") -> Element:
        """Return a field's array. It is made if need be, around any text that stood there alone."""
        for element in self._elements(name):
            if arrays := _arrays_in(element):
                return arrays[0]
            if element.find("*") is not None or set(element.attrib) - {LANGUAGE}:
                raise InputError(f"its {name} is not a list.")
        texts = self.texts(name)
        self.delete(name)
        array = add_element(self._add(name), kind)
        for text in texts:
            add_item(array, text)
        return array

    def set_texts(self, name: str, texts: Iterable[str], kind: str = "rdf:Bag") -> None:
        """Replace a field by an array of texts, or delete it if there are none."""
        self.delete(name)
        for text in texts:
            add_item(self.array(name, kind), text)

    def structure(self, name: str) -> "Fields":
        """Return the fields of a structure, which is made if need be."""
        if not (elements := self._elements(name)) and not self.text(name):
            self.delete(name)
            return Fields([self._add(name)])
        if len(elements) != 1 or (elements[0].text or "").strip() or _arrays_in(elements[0]):
            raise InputError(f"its {name} is not one structure.")
        return Fields.of(elements[0])

    def delete(self, name: str) -> None:
        """Delete a field, if it is there."""
        for node in self._nodes:
            node.attrib.pop(tag(name), None)
        for element in self._elements(name):
            remove(element)

    def _elements(self, name: str) -> list[Element]:
        return [element for node in self._nodes for element in node.findall(tag(name))]

    def _add(self, name: str) -> Element:
        node = self._nodes[0]
        if node.tag != tag("rdf:Description") and tag("rdf:parseType") not in node.attrib:
            # Only a structure with no child may have its fields as attributes.
            for key in [key for key in node.attrib if key != LANGUAGE]:
                etree.SubElement(node, key).text = node.attrib.pop(key)
            node.set(tag("rdf:parseType"), "Resource")
        return add_element(node, name)


class Packet(Fields):
    """Holds a sidecar's XML, or the XMP inside a photograph."""

    def __init__(self, xml: bytes = _EMPTY.encode()) -> None:
        """Parse a packet, or raise an `InputError` that gives the cause."""
        try:
            self._root = etree.fromstring(xml, etree.XMLParser(resolve_entities=False))
        except etree.XMLSyntaxError as error:
            raise InputError(f"it is not valid XML ({error.msg}).") from None
        found = list(self._root.iter(tag("rdf:RDF")))
        if len(found) != 1 or self._root.getroottree().docinfo.doctype:
            raise InputError("it is XML, but not XMP, which has one rdf:RDF and no DOCTYPE.")
        self._rdf = found[0]
        if self._rdf.find("*") is None:
            usual = {prefix: NAMESPACES[prefix] for prefix in _WRITTEN}
            etree.SubElement(self._rdf, tag("rdf:Description"), {tag("rdf:about"): ""}, usual)
        super().__init__(self._rdf.findall("*"))

    def adopt(self, other: "Packet", wanted: Callable[[str], bool] = bool) -> None:
        """Copy the properties that this packet lacks, if they are `wanted` by their `tag`."""
        present = {key for node in self._nodes for key in _tags(node)}
        for node in map(deepcopy, other._nodes):
            for key in _tags(node):
                if key in present or not wanted(key):
                    node.attrib.pop(key, None)
                    for element in node.findall(key):
                        node.remove(element)
            if _tags(node):
                node.set(tag("rdf:about"), self._nodes[0].get(tag("rdf:about"), ""))
                self._rdf.append(node)
                self._nodes.append(node)

    @property
    def is_sealed(self) -> bool:
        """Return whether nothing has edited the packet since `seal`."""
        return self._root.get(tag("x:xmptk")) == self._seal()

    def seal(self) -> None:
        """Name us as the packet's toolkit, with a digest of its content."""
        etree.indent(self._root, " ")
        self._root.set(tag("x:xmptk"), self._seal())

    def to_bytes(self) -> bytes:
        """Return the packet in UTF-8."""
        etree.indent(self._root, " ")
        return etree.tostring(self._root.getroottree(), encoding="utf-8") + b"\n"

    def _seal(self) -> str:
        xml = etree.tostring(self._root.getroottree(), encoding="unicode")
        return "densecap_d2 " + digest(re.sub(' x:xmptk="[^"]*"', "", xml, count=1))


def _arrays_in(element: Element) -> list[Element]:
    return list(element.iterchildren(*map(tag, ("rdf:Bag", "rdf:Seq", "rdf:Alt"))))


def _tags(node: Element) -> set[str]:
    """Return the tags of a node's properties."""
    tags = {*map(str, node.attrib), *(str(child.tag) for child in node.findall("*"))}
    return {key for key in tags if key.startswith("{") and not key.startswith(tag("rdf:"))}
