"""Writes the same regions as each tool and model does. The layouts follow their own docs."""

import csv
import io
import json
from xml.sax.saxutils import escape, quoteattr

from PIL import Image

SIZES = {"quay.jpg": (800, 600), "mill 2.jpg": (300, 500)}
REGIONS = {
    "quay.jpg": [([80, 60, 400, 240], "a rusty crane"), ([520, 330, 240, 210], 'a "tug", moored')],
    "mill 2.jpg": [([150, 200, 120, 250], "a <b>wheel</b> & its Bär")],
}


def draw_photos(folder, sizes=SIZES):
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size).save(folder / name)
    return folder


def each(regions):
    return [(name, box, text) for name, pairs in regions.items() for box, text in pairs]


def corners(x, y, width, height):
    return [x, y, x + width, y + height]


def fractions(name, numbers):
    return [number / side for number, side in zip(numbers, SIZES[name] * 2, strict=True)]


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def table(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def studio_shape(name, box):
    percentages = [100 * share for share in fractions(name, box)]
    return dict(zip(("x", "y", "width", "height"), percentages, strict=True)) | {"rotation": 0}


def studio_size(name):
    return {"original_width": SIZES[name][0], "original_height": SIZES[name][1]}


def studio_upload(name):
    return f"/data/upload/7/0c9fe1a4-{name.replace(' ', '_')}"


def label_studio(regions):
    def results(name, pairs):
        for control in ("tag", "words"):  # A region's results need not be neighbours.
            for number, (box, text) in enumerate(pairs):
                extra = {"rectanglelabels": ["Thing"]} if control == "tag" else {"text": [text]}
                value = studio_shape(name, box) | extra
                yield {"id": f"k{number}", "from_name": control, "value": value} | studio_size(name)

    return json.dumps(
        [
            {
                "data": {"photo": studio_upload(name), "camera": "north"},
                "annotations": [
                    {"result": [], "was_cancelled": True},
                    {"result": list(results(name, pairs))},
                ],
            }
            for name, pairs in regions.items()
        ]
    )


def _studio_rows(regions):
    return [
        {
            "image": f"/data/local-files/?d=shoot/{name.replace(' ', '%20')}",
            "camera": "north",
            "tag": [
                studio_shape(name, box) | {"rectanglelabels": ["Thing"]} | studio_size(name)
                for box, _ in pairs
            ],
            "caption": pairs[0][1] if len(pairs) == 1 else [text for _, text in pairs],
        }
        | {"annotator": 1, "annotation_id": 3, "lead_time": 2.5}
        for name, pairs in regions.items()
    ]


def label_studio_min(regions):
    return json.dumps(_studio_rows(regions), indent=2)


def label_studio_csv(regions):
    rows = _studio_rows(regions)
    cells = [[v if isinstance(v, str) else json.dumps(v) for v in row.values()] for row in rows]
    return table([rows[0], *cells])


def cvat(regions):
    def shape(box, text):
        place = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*corners(*box))
        state = '<attribute name="state">wet</attribute>'
        note = f'<attribute name="note">{escape(text)}</attribute>'
        return f'<box label="thing" {place}>{state}{note}</box>'

    images = "".join(
        f'<image name={quoteattr(name)} width="{SIZES[name][0]}" height="{SIZES[name][1]}">'
        f'<tag label="day"/>{"".join(shape(*pair) for pair in pairs)}</image>'
        for name, pairs in regions.items()
    )
    state = "<attribute><name>state</name><input_type>select</input_type></attribute>"
    label = f"<label><name>thing</name><attributes>{state}</attributes></label>"
    return f"<annotations><meta><job><labels>{label}</labels></job></meta>{images}</annotations>"


def labelme(regions):
    def shape(box, text):
        x1, y1, x2, y2 = corners(*box)
        return {"label": text, "points": [[x2, y1], [x1, y2]], "description": None}

    return {
        f"{name}.json": json.dumps(
            {"shapes": [shape(*pair) for pair in pairs], "imagePath": f"..\\shots\\{name}"}
        )
        for name, pairs in regions.items()
    }


def _via_shape(box):
    x1, y1, x2, y2 = corners(*box)
    return {"name": "polygon", "all_points_x": [x1, x2, x2], "all_points_y": [y2, y2, y1]}


def via_project(regions):
    images = {
        f"{name}-1": {
            "filename": name,
            "regions": [
                {
                    "shape_attributes": _via_shape(box),
                    "region_attributes": {"type": "t", "about": text},
                }
                for box, text in pairs
            ],
        }
        for name, pairs in regions.items()
    }
    return json.dumps({"_via_img_metadata": images, "_via_data_format_version": "2.0.10"})


def via_csv(regions):
    rows = [[n, json.dumps(_via_shape(b)), json.dumps({"label": t})] for n, b, t in each(regions)]
    return table([["#filename", "region_shape_attributes", "region_attributes"], *rows])


def pascal_voc(regions):
    def thing(box, text):
        x1, y1, x2, y2 = corners(*box)
        place = f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        about = f"<name>{escape(text)}</name><pose>Left</pose>"
        return f"<object>{about}<bndbox>{place}</bndbox></object>"

    return {
        f"Annotations/{name[:-4]}.xml": f"<annotation><filename>{name[:-4]}</filename>"
        f"{''.join(thing(*pair) for pair in pairs)}</annotation>"
        for name, pairs in regions.items()
    }


def makesense(regions):
    return table([text, *box, name, *SIZES[name]] for name, box, text in each(regions))


def makesense_with_header(regions):
    header = "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
    return header + makesense(regions)


def class_csv(regions):
    rows = [[name, *SIZES[name], text, *corners(*box)] for name, box, text in each(regions)]
    return table([["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"], *rows])


def coco_instances(regions):
    rows, names = list(enumerate(each(regions))), list(regions)
    return json.dumps(
        {
            "images": [{"id": index + 50, "file_name": name} for index, name in enumerate(names)],
            "annotations": [
                {"image_id": names.index(name) + 50, "category_id": index, "iscrowd": index % 2}
                | ({"bbox": box} if index else {"segmentation": [corners(*box)]})
                | {"attributes": {"occluded": False, "track_id": "4"}}
                for index, (name, box, _) in rows
            ],
            "categories": [{"id": index, "name": text} for index, (_, _, text) in rows],
        }
    )


def _locations(name, box):
    return "".join(f"<loc_{int(1000 * share)}>" for share in fractions(name, corners(*box)))


def florence2(regions):
    return lines(
        {
            "image": name,
            "prefix": "<OD>",
            "suffix": "".join(t + _locations(name, b) for b, t in pairs),
        }
        for name, pairs in regions.items()
    )


def florence2_descriptions(regions):
    return lines(
        {"image": name, "prefix": f"<REGION_TO_DESCRIPTION>{_locations(name, box)}", "suffix": text}
        for name, box, text in each(regions)
    )


def florence2_output(regions):
    return {
        f"{name[:-4]}.json": json.dumps(
            {"<OD>": {"bboxes": [corners(*b) for b, _ in pairs], "labels": [t for _, t in pairs]}}
        )
        for name, pairs in regions.items()
    }


def paligemma(regions):
    def region(name, box, text):
        x1, y1, x2, y2 = (round(1024 * share) for share in fractions(name, corners(*box)))
        return f"<loc{y1:04}><loc{x1:04}><loc{y2:04}><loc{x2:04}> {text}"

    return lines(
        {
            "image": name,
            "prefix": "detect all",
            "suffix": " ; ".join(region(name, *p) for p in pairs),
        }
        for name, pairs in regions.items()
    )


def odvg(regions):
    return lines(
        {"filename": name, "grounding": {"regions": [{"bbox": [corners(*box)], "phrase": text}]}}
        if index % 2
        else {
            "filename": name,
            "detection": {"instances": [{"bbox": corners(*box), "label": 3, "category": text}]},
        }
        for index, (name, box, text) in enumerate(each(regions))
    )


def refcoco(regions):
    return lines(
        {"file_name": n, "bbox": b, "sentences": [{"raw": t}]} for n, b, t in each(regions)
    )


def phrase_localization(regions):
    return json.dumps(
        [{"image": "9", "imageName": n, "box": b, "phrase": t.split()} for n, b, t in each(regions)]
    )


def _scaled(name, box, long_side):
    return [number * long_side / max(SIZES[name]) for number in box]


def densecap(regions):
    def result(name, pairs):
        boxes = [_scaled(name, box, 600) for box, _ in pairs]
        return {
            "img_name": name,
            "boxes": [[x + 1, y + 1, width, height] for x, y, width, height in boxes],
            "scores": [-2.0] * len(pairs),
            "captions": [text for _, text in pairs],
        }

    return json.dumps(
        {"results": [result(*image) for image in regions.items()], "opt": {"image_size": 600}}
    )


def densecap_pytorch(regions):
    return json.dumps(
        {
            f"./data/demo/{name}": [{"box": corners(*b), "score": 0.5, "cap": t} for b, t in pairs]
            for name, pairs in regions.items()
        }
    )


def grit(regions):
    return json.dumps(
        [
            {"image_id": name[:-4], "bbox": _scaled(name, box, 720), "object_descriptions": text}
            | {"score": 0.5, "logit": 0.0}
            for name, box, text in each(regions)
        ]
    )


def centred(x, y, width, height):
    return [x + width / 2, y + height / 2, width, height]


def classes(regions):
    return sorted({text for _, _, text in each(regions)})


def yolo(regions):
    def line(name, box, text):
        numbers = [classes(regions).index(text), *fractions(name, centred(*box))]
        return " ".join(map(str, numbers)) + "\n"

    texts = {n: "".join(line(n, *pair) for pair in pairs) for n, pairs in regions.items()}
    labels = {f"labels/{name[:-4]}.txt": text for name, text in texts.items()}
    return labels | {"classes.txt": "\n".join(classes(regions))}


class WithNames(dict):
    """Texts by file name, of which the first holds the labels and the others class names."""


def yolo_keras(regions):
    def region(box, text):
        return ",".join(map(str, [*corners(*box), classes(regions).index(text)]))

    rows = [[f"/content/{name}", *(region(*p) for p in pairs)] for name, pairs in regions.items()]
    content = "\n".join(map(" ".join, rows))
    return WithNames({"_annotations.txt": content, "_classes.txt": "\n".join(classes(regions))})


def open_images(regions):
    ids = {text: f"/m/0{number}k" for number, text in enumerate(classes(regions))}
    rows = [["ImageID", "LabelName", "XMin", "XMax", "YMin", "YMax", "IsGroupOf"]]
    for name, box, text in each(regions):
        x1, y1, x2, y2 = fractions(name, corners(*box))
        rows.append([name[:-4], ids[text], x1, x2, y1, y2, 0])
    names = table([("LabelName", "DisplayName"), *((key, text) for text, key in ids.items())])
    return WithNames({"boxes.csv": table(rows), "oidv7-class-descriptions-boxable.csv": names})


def createml(regions):
    def region(box, text):
        place = dict(zip(("x", "y", "width", "height"), centred(*box), strict=True))
        return {"label": text, "coordinates": place}

    return json.dumps(
        [{"image": n, "annotations": [region(*p) for p in pairs]} for n, pairs in regions.items()]
    )


def hugging_face(regions):
    return lines(
        {"file_name": n, "objects": {"bbox": [b for b, _ in p], "categories": [t for _, t in p]}}
        for n, p in regions.items()
    )


def azure(regions):
    def region(box, text):
        return {"text": text, "confidence": 0.5, "boundingBox": dict(zip("xywh", box, strict=True))}

    return {
        f"{name[:-4]}.json": json.dumps(
            {
                "captionResult": {"text": "a view", "confidence": 0.5},
                "denseCaptionsResult": {"values": [region(*pair) for pair in pairs]},
            }
        )
        for name, pairs in regions.items()
    }


RESULTS = [densecap, densecap_pytorch, grit, florence2_output, azure]
WRITERS = [
    *(label_studio, label_studio_min, label_studio_csv, cvat, labelme, via_project, via_csv),
    *(pascal_voc, makesense, makesense_with_header, class_csv, coco_instances, florence2),
    *(florence2_descriptions, paligemma, odvg, refcoco, phrase_localization, *RESULTS),
    *(yolo, yolo_keras, open_images, createml, hugging_face),
]


def save(path, content, encoding="utf-8"):
    """Write a text as one file, or a dict of texts as a folder. Return what a user names."""
    for name, text in content.items() if isinstance(content, dict) else [("", content)]:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(text.encode(encoding))
    return path / next(iter(content)) if isinstance(content, WithNames) else path
