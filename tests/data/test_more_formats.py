"""Edge Impulse, CVAT, CreateML, CSV, VoTT and Label Studio, and the label files that are only named."""

import json
import math

import numpy as np
import pytest
from PIL import Image

import kpukit
from kpukit.core.errors import KpukitError
from kpukit.data.load import load_dataset
from support import models
from support.datasets import BOX, YOLO_ROW, boxes_of, kinds, labelme, stems, write_files

CAT = ("cat", *BOX)
EI_BOX = {"label": "cat", "x": 20, "y": 10, "width": 100, "height": 50}
CVAT_BOX = '<box label="cat" xtl="20" ytl="10" xbr="120" ybr="60"/>'
STUDIO_BOX = {"x": 10, "y": 10, "width": 50, "height": 50, "rotation": 0, "rectanglelabels": ["cat"]}
STUDIO_SIZE = {"original_width": 200, "original_height": 100}
TENSORFLOW = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
CLASS_FOLDERS = {"cat/a.jpg": None, "dog/b.jpg": None}


def ei_boxes(by_picture):
    return {"version": 1, "type": "bounding-box-labels", "boundingBoxes": by_picture}


def ei_file(path, label, category="training", **more):
    kind = {"type": "label", "label": label} if label else {"type": "unlabeled"}
    return {"path": path, "category": category, "label": kind} | more


def ei_info(*files):
    return {"version": 1, "files": files}


def cvat_image(shapes=CVAT_BOX, name="a.jpg", extra=""):
    return f'<image id="0" name="{name}" width="200" height="100" {extra}>{shapes}</image>'


def cvat(*parts):
    return f"<annotations><version>1.1</version>{''.join(parts)}</annotations>"


def createml(name="a.jpg", keys=("image", "annotations")):
    box = {"label": "cat", "coordinates": {"x": 70, "y": 35, "width": 100, "height": 50}}
    return [dict(zip(keys, (name, [box]), strict=True))]


def vott(*regions, name="a.jpg", state=2):
    box = {"type": "RECTANGLE", "tags": ["cat"], "boundingBox": {"left": 20, "top": 10, "width": 100, "height": 50}}
    asset = {"name": name, "state": state, "size": {"width": 200, "height": 100}}
    return {"asset": asset, "regions": [box | each for each in regions]}


def results(*values, **more):
    return {"result": [STUDIO_SIZE | {"value": value} for value in values]} | more


def task(*annotations, image="/data/upload/1/0a1b2c3d-a.jpg", **more):
    return {"id": 1, "data": {"image": image}, "annotations": annotations} | more


def load(root, files, pictures=("a.jpg",)):
    return load_dataset(write_files(root, dict.fromkeys(pictures) | files))


def classes_of(dataset):
    return {sample.path.name: (split, dataset.labels[sample.label]) for split, sample in dataset.members}


def messages(dataset):
    return " ".join(problem.message for problem in dataset.problems)


ONE_BOX = {
    "edge-impulse": {"bounding_boxes.labels": ei_boxes({"a.jpg": [EI_BOX]})},
    "edge-impulse info": {"info.labels": ei_info(ei_file("a.jpg", "a", boundingBoxes=[EI_BOX]))},
    "cvat": {"annotations.xml": cvat(cvat_image())},
    "cvat under the picture's name": {"a.xml": cvat(cvat_image())},
    "createml": {"_annotations.createml.json": createml()},
    "createml of Apple": {"annotations.json": createml(keys=("imagefilename", "annotation"))},
    "createml of labelImg, renamed": {"a.json": createml("old.jpg")},
    "csv": {"_annotations.csv": TENSORFLOW + "a.jpg,200,100,cat,20,10,120,60\n"},
    "csv of RetinaNet": {"_annotations.csv": "a.jpg,20,10,120,60,cat\n", "classes.csv": "cat,0\n"},
    "vott": {"1f-asset.json": vott({})},
    "vott export": {"test-export.json": {"assets": {"1f": vott({})}}, "1f-asset.json": vott({})},
    "label-studio": {"project.json": [task(results(STUDIO_BOX))]},
    "label-studio min": {"min.json": [{"id": 1, "img": "/data/upload/a.jpg", "label": [STUDIO_BOX | STUDIO_SIZE]}]},
    "label-studio storage": {"7.json": results(STUDIO_BOX, task=task())},
}


@pytest.mark.parametrize("form", ONE_BOX)
def test_each_format_gives_the_same_box(tmp_path, form):
    dataset = load(tmp_path, ONE_BOX[form])
    assert (dataset.format, stems(dataset)) == (form.split()[0], {"train": ["a"]})
    assert (boxes_of(dataset), kinds(dataset)) == ([CAT], [])


@pytest.mark.parametrize("form", ["edge-impulse", "cvat", "createml", "csv", "vott", "label-studio"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_by_windows_are_read(tmp_path, form, encoding):
    ((name, content),) = ONE_BOX[form].items()
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    saved = text.replace("cat", "猫").replace("\n", "\r\n").encode(encoding)
    assert boxes_of(load(tmp_path, {name: saved})) == [("猫", *BOX)]


@pytest.mark.parametrize("form", ["edge-impulse", "cvat", "createml", "vott", "label-studio"])
def test_a_file_that_is_cut_short_is_named_and_makes_no_classifier(tmp_path, form):
    ((name, content),) = ONE_BOX[form].items()
    text = content if isinstance(content, str) else json.dumps(content)
    with pytest.raises(KpukitError, match=rf"{name} cannot be used: .*export it again"):
        load(tmp_path, {name: text[:-3]}, CLASS_FOLDERS)


def test_an_edge_impulse_export_has_three_files_that_count_once(tmp_path):
    files = {
        "training/bounding_boxes.labels": ei_boxes({"a.jpg": [EI_BOX], "empty.jpg": []}),
        "testing/bounding_boxes.labels": ei_boxes({"a.jpg": [EI_BOX | {"label": "dog"}]}),
        "info.labels": ei_info(
            ei_file("training/a.jpg", "a", boundingBoxes=[EI_BOX]),
            ei_file("training/new.jpg", "cat"),
            ei_file("testing/a.jpg", "a", "testing", boundingBoxes=[EI_BOX | {"label": "dog"}]),
        ),
    }
    dataset = load(tmp_path, files, ["training/a.jpg", "training/empty.jpg", "training/new.jpg", "testing/a.jpg"])
    assert stems(dataset) == {"train": ["a", "empty"], "test": ["a"]}
    assert (boxes_of(dataset), kinds(dataset)) == ([CAT, ("dog", *BOX)], ["unlabelled"])


def test_edge_impulse_classes_come_from_its_file_before_the_names(tmp_path):
    info = ei_info(ei_file("x.1.jpg", "cup"), ei_file("y.1.jpg", "pen", "testing"), ei_file("z.1.jpg", None))
    dataset = load(tmp_path, {"training/info.labels": info}, [f"training/{name}.1.jpg" for name in "xyz"])
    assert classes_of(dataset) == {"x.1.jpg": ("train", "cup"), "y.1.jpg": ("test", "pen")}
    assert (dataset.task, dataset.format, kinds(dataset)) == ("classifier", "edge-impulse", ["unlabelled"])


def test_edge_impulse_classes_come_from_the_names_alone(tmp_path):
    dataset = load(tmp_path, {}, ["training/cup.1.jpg", "testing/pen.b.png.2k.jpg"])
    assert classes_of(dataset) == {"cup.1.jpg": ("train", "cup"), "pen.b.png.2k.jpg": ("test", "pen")}


@pytest.mark.parametrize("name", ["training/{}_jpg.rf.1f.jpg", "training/{} 2024.01.02.jpg", "photos/{}.1.jpg"])
def test_other_names_with_dots_are_no_classes(tmp_path, name):
    with pytest.raises(KpukitError, match="no usable labels"):
        load(tmp_path, {}, [name.format("a"), name.format("b")])


def test_edge_impulses_files_are_not_yolos_class_names(tmp_path):
    files = ONE_BOX["edge-impulse"] | {"b.txt": YOLO_ROW, "classes.txt": "dog"}
    assert boxes_of(load(tmp_path, files, ["a.jpg", "b.jpg"])) == [CAT, ("dog", *BOX)]


@pytest.mark.parametrize(
    ("shapes", "box", "problems"),
    [
        ('<box label="cat" xtl="80" ytl="40" xbr="120" ybr="60" rotation="90"/>', (90, 30, 110, 70), []),
        (
            '<box label="cat" xtl="90" ytl="40" xbr="110" ybr="60" rotation="45"/>',
            (85.86, 35.86, 114.14, 64.14),
            ["rotated-box"],
        ),
        ('<polygon label="cat" points="20,30;70,10;120,60"/>', BOX, []),
        (
            '<polygon label="cat" group_id="1" points="20,10;30,20;20,20"/>'
            '<mask label="cat" group_id="1" left="110" top="50" width="10" height="10"/>',
            BOX,
            [],
        ),
        ('<ellipse label="cat" cx="70" cy="35" rx="25" ry="50" rotation="90"/>', BOX, []),
        (f'<tag label="night"/><points label="eye" points="1,2"/>{CVAT_BOX}', BOX, ["not-a-box"]),
    ],
)
def test_cvat_shapes_become_their_bounds(tmp_path, shapes, box, problems):
    dataset = load(tmp_path, {"annotations.xml": cvat(cvat_image(shapes))})
    assert (boxes_of(dataset), kinds(dataset)) == ([("cat", *box)], problems)


def test_a_cvat_project_keeps_its_subsets_and_class_order(tmp_path):
    names = "".join(f"<label><name>{name}</name></label>" for name in ("dog", "unused", "cat"))
    dog = cvat_image(CVAT_BOX.replace("cat", "dog"), extra='subset="Validation"')
    xml = cvat(f"<meta><project><labels>{names}</labels></project></meta>", cvat_image(extra='subset="Train"'), dog)
    dataset = load(tmp_path, {"annotations.xml": xml}, ["images/Train/a.jpg", "images/Validation/a.jpg"])
    assert (dataset.labels, list(dataset.splits)) == (("dog", "cat"), ["train", "val"])
    assert boxes_of(dataset) == [CAT, ("dog", *BOX)]


def test_cvat_tags_train_a_classifier(tmp_path):
    tags = {"a.jpg": ["cup"], "b.jpg": ["pen"], "c.jpg": ["cup", "pen"], "d.jpg": []}
    images = [cvat_image("".join(f'<tag label="{tag}"/>' for tag in tags[name]), name) for name in tags]
    dataset = load(tmp_path, {"annotations.xml": cvat(*images)}, tags)
    assert classes_of(dataset) == {"a.jpg": ("train", "cup"), "b.jpg": ("train", "pen")}
    assert kinds(dataset) == ["bad-labels", "unlabelled"]


def test_cvat_tracks_label_frames_until_they_are_outside(tmp_path):
    boxes = [CVAT_BOX.replace('label="cat"', f'frame="{frame}" outside="{frame - 7}"') for frame in (7, 8)]
    files = {"annotations.xml": cvat(f'<track label="cat">{"".join(boxes)}</track>')}
    dataset = load(tmp_path / "frames", files, ["images/frame_000007.PNG", "images/frame_000008.PNG"])
    assert [len(sample.boxes) for sample in dataset.samples] == [1, 0]
    assert boxes_of(dataset) == [CAT]
    with pytest.raises(KpukitError, match=r"annotations\.xml: .*frames are not here"):
        load(tmp_path / "none", files)


def test_the_pictures_that_nobody_got_to_are_not_background(tmp_path):
    xml = cvat(cvat_image(), cvat_image("", "b.jpg"), cvat_image("", "c.jpg"))
    dataset = load(tmp_path, {"annotations.xml": xml}, ["a.jpg", "b.jpg", "c.jpg"])
    assert stems(dataset) == {"train": ["a"]}
    assert "boxes for only 1 of its 3 pictures" in messages(dataset)


def test_the_folders_of_a_cvat_set_are_not_classes(tmp_path):
    files = {"annotations.xml": cvat(cvat_image())}
    dataset = load(tmp_path / "one", files, ["images/plain/a.jpg", "images/drawn/a_boxes.jpg"])
    assert (dataset.task, boxes_of(dataset)) == ("detector", [CAT])
    with pytest.raises(KpukitError, match=r"could be for drawn.a\.jpg or plain.a\.jpg"):
        load(tmp_path / "two", files, ["images/plain/a.jpg", "images/drawn/a.jpg"])


@pytest.mark.parametrize(
    "table",
    [
        '"image","xmin","ymin","xmax","ymax","label"\n"a.jpg",20,10,120,60,"cat"',
        "Class ID;Class Name;Y Max;Y Min;X Max;X Min;File Name\n3;cat;60,0;10;120,0;20;C:\\photos\\a.jpg",
        "My boxes\n\n,image_id,label,x1,y1,x2,y2\n\n0,a,cat,20,10,120,60\n,,,,,,\n",
        "file\tclass\txmin\txmax\tymin\tymax\na.jpg\tcat\t0.1\t0.6\t0.1\t0.6",
        "image label x_center y_center w h\na.jpg cat 0.35 0.35 0.5 0.5",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\ncat,20,10,100,50,a.jpg,200,100",
        "filename,class,left,top,width,height\na.jpg,cat,20,10,100,50",
        "a.jpg,200,100,cat,20,10,120,60",
        "a.jpg;cat;20;10;120;60",
        "a.jpg,20,10,120,60,cat,200,100",
        "cat,20,10,100,50,a.jpg,200,100",
        "TRAIN,gs://bucket/a.jpg,cat,0.1,0.1,,,0.6,0.6,,",
    ],
)  # fmt: skip
def test_tables_in_other_orders_units_and_separators(tmp_path, table):
    dataset = load(tmp_path, {"labels.csv": table})
    assert (boxes_of(dataset), kinds(dataset)) == ([CAT], [])


@pytest.mark.parametrize(
    "numbers", ['"1,010.5","1,200"', '"1.010,5",1.200', '"1\xa0010,5",1 200', "1010.5,\uff11\uff12\uff10\uff10"]
)
@pytest.mark.parametrize("headings", ["", "image,xmin,ymin,xmax,ymax,label\n,px,px,px,px,\n"])
def test_a_spreadsheets_thousands(tmp_path, headings, numbers):
    files = {"a.png": Image.new("L", (1300, 1300)), "labels.csv": f"{headings}a.png,20,10,{numbers},cat"}
    dataset = load(tmp_path, files, [])
    assert (boxes_of(dataset), kinds(dataset)) == ([("cat", 20, 10, 1010.5, 1200)], [])


def test_tables_give_splits_by_their_names_and_background_by_an_empty_row(tmp_path):
    a, b, c = "a.jpg,20,10,120,60,cat\n", "b.jpg,,,,,\n", "c%20d.jpg,20,10,120,60,cat\n"
    files = {"all.csv": a + b + c, "train_labels.csv": a + b, "test_labels.csv": c}
    dataset = load(tmp_path, files, ["images/a.jpg", "images/b.jpg", "images/c d.jpg"])
    assert stems(dataset) == {"train": ["a", "b"], "test": ["c d"]}
    assert (boxes_of(dataset), kinds(dataset)) == ([CAT, CAT], [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b.jpg,200,100,cat,20,10,,60", "line 4: a coordinate is missing"),
        ('b.jpg,200,100,cat,20,10,"1,200",60', "1,200 could be over a thousand"),
        ("b.jpg,200,100,cat,20,5,10,120,60", "more than 8 cells"),
        (",,,cat,20,10,120,60", "names no picture"),
    ],
)
def test_one_bad_row_leaves_its_picture_out(tmp_path, row, cause):
    good = "".join(f"{name}.jpg,200,100,cat,20,10,120,60\n" for name in "ab")
    dataset = load(tmp_path, {"labels.csv": TENSORFLOW + good + row}, ["a.jpg", "b.jpg"])
    assert stems(dataset) == {"train": ["a"]}
    assert cause in messages(dataset)


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        ("image,label,x,y,w,h\na.jpg,cat,0.35,0.35,0.5,0.5", "rename them xmin and ymin"),
        ("a.jpg,1,20,30,120,160", "needs the headings"),  # the class could be first or last
        ("a.jpg,120,10,50,50,cat", "needs the headings"),  # a corner and a size
        ("image,animal,xmin,ymin,xmax,ymax\na.jpg,cat,20,10,120,60", "needs the headings"),
        ("image,label,xmin,ymin,xmax,ymax,confidence\na.jpg,cat,20,10,120,60,0.9", "a model's output"),
    ],
)
def test_a_doubtful_table_is_not_guessed_at(tmp_path, table, advice):
    with pytest.raises(KpukitError, match=rf"labels\.csv.*{advice}"):
        load(tmp_path, {"labels.csv": table})


def test_what_a_table_leaves_unsaid_is_noted(tmp_path):
    dataset = load(tmp_path, {"labels.csv": "image,x,y,w,h\na.jpg,20,10,100,50"})
    assert (boxes_of(dataset), kinds(dataset)) == ([("object", *BOX)], ["no-names", "unclear-columns"])


def test_vott_tags_states_and_escaped_names(tmp_path):
    assets = {
        "1": vott({"tags": ["cat", "dog"]}, {"type": "POINT"}, name="a%20b.jpg"),
        "2": vott(name="seen.jpg", state=1),
        "3": vott(name="unseen.jpg", state=0),
        "4": vott({}, {"tags": []}, name="untagged.jpg"),
    }
    export = {"assets": assets, "tags": [{"name": "dog"}, {"name": "cat"}]}
    dataset = load(tmp_path, {"pets-export.json": export}, ["a b.jpg", "seen.jpg", "unseen.jpg", "untagged.jpg"])
    assert (dataset.labels, stems(dataset)) == (("dog", "cat"), {"train": ["a b", "seen"]})
    assert (boxes_of(dataset), kinds(dataset)) == ([CAT, ("dog", *BOX)], ["bad-labels", "not-a-box", "unlabelled"])


@pytest.mark.parametrize(
    ("address", "picture"),
    [
        ("/data/upload/1/0a1b2c3d-my_cat_1.jpg", "my cat (1).jpg"),
        ("/data/upload/1/0a1b2c3d-a.jpg", "0a1b2c3d-a.jpg"),
        ("/data/upload/1/0a1b2c3d-%E7%8C%AB.jpg", "猫.jpg"),
        ("/data/local-files/?d=pets%5Cmy%20cat.jpg", "pets/my cat.jpg"),
        ("https://example.com/pets/a.jpg?signature=1/2", "a.jpg"),
    ],
)
def test_label_studio_finds_the_picture_behind_an_address(tmp_path, address, picture):
    assert boxes_of(load(tmp_path, {"p.json": [task(results(STUDIO_BOX), image=address)]}, [picture])) == [CAT]


def test_label_studio_turns_a_rectangle_about_its_first_corner_in_pixels(tmp_path):
    angles = np.random.default_rng(0).uniform(0, 360, 20)
    values = [STUDIO_BOX | {"x": 50, "y": 50, "width": 20, "height": 10, "rotation": angle} for angle in angles]
    (sample,) = load(tmp_path, {"p.json": [task(results(*values))]}).samples
    for angle, box in zip(angles, sample.boxes, strict=True):
        corners = 100 + 50j + np.array([0, 40, 40 + 10j, 10j]) * np.exp(1j * math.radians(angle))
        xs, ys = corners.real, corners.imag
        assert box == pytest.approx([xs.min(), ys.min(), xs.max(), ys.max()], abs=1e-3)


@pytest.mark.parametrize(
    "values",
    [
        [{"points": [[10, 30], [30, 10], [60, 60]], "polygonlabels": ["cat"]}],
        [{"x": 35, "y": 35, "radiusX": 25, "radiusY": 25, "ellipselabels": ["cat"]}],
        [STUDIO_BOX | {"rectanglelabels": []}, STUDIO_BOX | {"rectanglelabels": [], "labels": ["cat"]}],
        [STUDIO_BOX, STUDIO_BOX | {"rectanglelabels": [], "choices": ["asleep"]}, {"choices": ["night"]}],
    ],
)
def test_label_studios_other_regions(tmp_path, values):
    assert boxes_of(load(tmp_path, {"p.json": [task(results(*values))]})) == [CAT]


def test_label_studio_counts_only_what_people_submitted(tmp_path):
    dog = STUDIO_BOX | {"rectanglelabels": ["dog"]}
    tasks = [
        task(
            results(STUDIO_BOX, updated_at="2"), results(dog, updated_at="1"), image="a.jpg", predictions=[results(dog)]
        ),
        task(results(STUDIO_BOX, ground_truth=True), results(dog, updated_at="9"), image="b.jpg"),
        task(results(), image="empty.jpg"),
        task(image="guess.jpg", predictions=[results(dog)]),
        task(results(dog, was_cancelled=True), image="skipped.jpg"),
        task(image="unopened.jpg"),
    ]
    dataset = load(tmp_path, {"p.json": tasks}, [each["data"]["image"] for each in tasks])
    reviewed = {sample.path.stem: sample.reviewed for sample in dataset.samples}
    assert reviewed == {"a": True, "b": True, "empty": True, "guess": False}
    assert boxes_of(dataset) == [CAT, CAT, ("dog", *BOX)]


@pytest.mark.parametrize(
    "tasks",
    [
        [
            task(results({"choices": ["cup"]}), image="a.jpg"),
            task(results({"choices": ["pen"]}), image="b.jpg"),
            task(image="c.jpg", predictions=[results({"choices": ["pen"]})]),
        ],
        [
            {"id": 1, "image": "a.jpg", "choice": "cup", "annotation_id": 1},
            {"id": 2, "image": "b.jpg", "choice": "pen", "annotation_id": 2},
            {"id": 3, "image": "c.jpg", "annotation_id": ""},
        ],
    ],
)
def test_label_studios_choices_are_classes(tmp_path, tasks):
    dataset = load(tmp_path, {"p.json": tasks}, ["a.jpg", "b.jpg", "c.jpg"])
    assert classes_of(dataset) == {"a.jpg": ("train", "cup"), "b.jpg": ("train", "pen")}


@pytest.mark.parametrize(
    ("name", "content", "tool"),
    [
        ("via.json", {"a.jpg1": {"filename": "a.jpg", "regions": [{"shape_attributes": {"x": 1}}]}}, "VIA"),
        ("via.csv", "filename,file_size,region_shape_attributes\na.jpg,1,{}", "VIA"),
        ("ann/a.jpg.json", {"objects": [{"classTitle": "cat", "points": {"exterior": [[1, 2]]}}]}, "Supervisely"),
        ("boxes.csv", "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax\na,x,/m/01y,1,0,1,0,1", "Open Images"),
        ("labelTxt/a.txt", "gsd:0.1\n1 2 9 2 9 8 1 8 cat 0\n", "DOTA"),
        ("label_2/a.txt", "Car 0.0 0 -1.5 20 10 120 60 1 1 1 1 1 1 1\n", "KITTI"),
        ("_annotations.txt", "a.jpg 20,10,120,60,0 1,2,3,4,1\n", "Keras YOLO"),
        ("train.xml", "<dataset><image file='a.jpg'><box top='1' left='2'/></image></dataset>", "dlib"),
    ],
)
def test_another_tools_boxes_are_named_and_make_no_classifier(tmp_path, name, content, tool):
    with pytest.raises(KpukitError, match=f"{name.split('/')[-1]}.*{tool} labels.*COCO"):
        load(tmp_path, {name: content}, CLASS_FOLDERS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.tfrecord", b"\x01\0\0"),
        ("labels.xlsx", b"PK"),
        ("_annotations.csv", ""),
        ("boxes.csv", TENSORFLOW),
        ("metadata.jsonl", '{"file_name": "a.jpg", "objects": {"bbox": [[1, 2, 3, 4]]}}\n{}'),
        ("cat/a.json", {"things": [{"x": 1, "y": 2, "w": 3, "h": 4}]}),
        ("train.csv", "id,breed\na,tabby\nb,pug"),
        ("_classes.csv", "filename, tabby, pug\na.jpg, 1, 0\n"),
        ("answers.txt", "a.jpg 0\nb.jpg 1\n"),
    ],
)
def test_any_other_label_file_is_named(tmp_path, name, content):
    dataset = load(tmp_path, {name: content}, CLASS_FOLDERS)
    assert [(problem.kind, problem.path) for problem in dataset.problems] == [("unread-labels", tmp_path / name)]


def test_notes_and_metadata_raise_no_alarm(tmp_path):
    files = {
        "README.txt": "Labels, boxes and classes\nEach class has a folder: see a.jpg, and its bounding box.",
        "LICENSE.txt": "Permission is granted, free of charge, to any class of person",
        "credits.csv": "filename,author,license,width,height\na.jpg,Ann,CC0,200,100\n",
        "sums.txt": "0cc175b9  cat/a.jpg\n92eb5ffe  dog/b.jpg\n",
        "list.csv": "filename,label\na.jpg,cat\nb.jpg,dog\n",
        "cat/results.csv": "epoch,train/box_loss,val/class_loss\n1,0.5,0.4\n",
        "cat/a.jpg.json": {"title": "a.jpg", "geoData": {"latitude": 1}},
        "package.json": {"version": "1", "files": ["a.jpg"]},
        "dataset-metadata.json": {"title": "Pets", "labels": ["cat", "dog"]},
        "sitemap.xml": "<urlset><image>a.jpg</image></urlset>",
        "prices.xlsx": b"PK",
        "empty.csv": "",
        "binary.csv": bytes(range(256)),
    }
    dataset = load(tmp_path, files, CLASS_FOLDERS)
    assert (dataset.labels, dataset.problems) == (("cat", "dog"), ())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return kpukit.load(write_files(tmp_path_factory.mktemp("model"), {"m.kmodel": models.detector()}) / "m.kmodel")


@pytest.mark.parametrize("form", ["edge-impulse", "cvat", "createml", "csv", "vott", "label-studio"])
def test_a_model_labels_only_the_new_pictures_and_convert_keeps_the_rest(tmp_path, model, form):
    red = Image.fromarray(models.squares(("red", 64, 32)))
    data = write_files(tmp_path / "data", {"a.jpg": red.resize((200, 100)), "new.png": red} | ONE_BOX[form])
    assert kpukit.label(data, model=model, open_editor=False) == [data / "new.json"]
    kpukit.convert(data, tmp_path / "out", to="coco")
    assert boxes_of(load_dataset(tmp_path / "out")) == [CAT]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.json": createml()}, "LabelMe would save over it"),
        ({"via.json": {"a.jpg1": {"regions": [{"shape_attributes": {}}]}}}, "VIA labels"),
        ({"info.labels": ei_info(ei_file("a.jpg", "cup"), ei_file("b.jpg", "pen"))}, "no longer train a classifier"),
    ],
)
def test_label_stops_before_it_would_lose_or_mix_labels(tmp_path, model, files, cause):
    data = write_files(tmp_path / "data", {"a.jpg": None, "b.jpg": None, "c.jpg": None} | files)
    before = sorted(data.iterdir())
    with pytest.raises(KpukitError, match=cause):
        kpukit.label(data, model=model)
    assert sorted(data.iterdir()) == before


def test_boxes_drawn_later_replace_an_empty_entry(tmp_path):
    xml = cvat(cvat_image(name="b.jpg"), cvat_image("", "a.jpg"))
    assert boxes_of(load(tmp_path, {"annotations.xml": xml, "a.json": labelme({})}, ["a.jpg", "b.jpg"])) == [CAT, CAT]


def test_one_box_does_not_make_a_classifiers_other_pictures_background(tmp_path):
    info = ei_info(ei_file("a.jpg", "cup"), ei_file("b.jpg", "pen"))
    dataset = load(tmp_path, {"info.labels": info, "a.json": labelme({})}, ["a.jpg", "b.jpg"])
    assert (stems(dataset), kinds(dataset)) == ({"train": ["a"]}, ["labelled-twice", "unlabelled"])
