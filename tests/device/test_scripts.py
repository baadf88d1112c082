"""A card's values are read out of the script that came with a model, which is never run."""

import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kpukit
from kpukit.core.errors import KpukitError
from kpukit.device.kfpkg import pack_model
from kpukit.device.models import read_model
from kpukit.device.packing import without_card
from kpukit.device.scripts.tracer import trace
from support.models import classifier, detector, squares

SQUARE = without_card(detector(input_size=(224, 224), cell=32))
CLASSIFIER = without_card(classifier(input_size=(224, 224)))
PADDED = without_card(detector(input_size=(320, 256), cell=32))
LABELS = ("red", "green", "blue")
SIDES = "1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 5.5"
ANCHORS = ((1, 1.5), (2, 2.5), (3, 3.5), (4, 4.5), (5, 5.5))
WINDOW = (48, 8, 224, 224)

PLAIN = f"""import sensor
import KPU as kpu
sensor.set_framesize(sensor.QVGA)
sensor.set_windowing((224, 224))
classes = ["red", "green", "blue"]
task = kpu.load(0x300000)
anchor = ({SIDES})
kpu.init_yolo2(task, 0.6, 0.2, 5, anchor)
while True:
    img = sensor.snapshot()
    for box in kpu.run_yolo2(task, img) or []:
        print(classes[box.classid()])
"""
TEMPLATE = f"""import sensor, KPU as kpu
input_size = (224, 224)
class Sender:
    def send(self, found, names):
        for each in found:
            number = each.classid()
            print(names[number])
def main(anchors, labels=None, model_addr="/sd/m.kmodel", window=input_size, hmirror=False, vflip=False):
    sensor.reset()
    sensor.set_windowing(window)
    sensor.set_hmirror(hmirror)
    sensor.set_vflip(vflip)
    if not labels:
        with open("labels.txt", "r") as file:
            exec(file.read())
    if not labels:
        return 1
    try:
        task = None
        task = kpu.load(model_addr)
        kpu.init_yolo2(task, 0.6, 0.2, 5, anchors)
        while True:
            found = kpu.run_yolo2(task, sensor.snapshot())
            if found:
                Sender().send(found, labels)
    finally:
        kpu.deinit(task)
if __name__ == "__main__":
    # main(anchors=[9, 9], model_addr=0x300000)
    main(anchors=[{SIDES}], vflip=True)
"""
CANMV = f"""import sensor, image
from maix import KPU
names = ("red", "green", "blue")
canvas = image.Image(size=(320, 256))
anchor = ({SIDES})
net = KPU()
net.load_kmodel("/sd/m.kmodel")
net.init_yolo2(anchor, anchor_num=len(anchor) // 2, img_w=320, img_h=240, net_w=320, net_h=256,
               layer_w=10, layer_h=8, threshold=0.6, classes=len(names))
while True:
    canvas.draw_image(sensor.snapshot(), 0, 0)
    canvas.pix_to_ai()
    net.run_with_output(canvas)
    for box in net.regionlayer_yolo2():
        print("box", box[0], box[1], box[2], box[3], names[box[4]])
"""
CLASSIFYING = """import sensor, KPU as kpu
sensor.set_windowing((224, 224))
labels = open("/sd/labels.txt").readlines()
sounds = ["a.wav", "b.wav", "c.wav", "d.wav"]
task = kpu.load("/sd/m.kmodel")
while True:
    img = sensor.snapshot()
    scores = kpu.forward(task, img)[:]
    best = scores.index(max(scores))
    print(labels[best].strip(), sounds[best])
"""
LISTED = 'labels = ["red", "green", "blue"]'


class Notes(kpukit.Reporter):
    text = ""

    def say(self, text):
        self.text += f"{text}\n"


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture
def notes():
    return Notes()


@pytest.fixture
def card_from(tmp_path, notes):
    def make(script, model=SQUARE, files=(), **options):
        write_files(tmp_path, {"boot.py": script, "m.kmodel": model, **dict(files)})
        arguments = {"script": tmp_path / "boot.py", "reporter": notes, **options}
        return kpukit.card(tmp_path / "m.kmodel", tmp_path / "new.kmodel", **arguments)

    return make


def edited(script, *changes):
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in script
        script = script.replace(old, new)
    return script


def decoding(card):
    return card.labels, card.anchors, card.threshold, card.iou, card.crop


LIST = '["red", "green", "blue"]'
SAME_SCRIPTS = {
    "plain": (PLAIN, {}),
    "template": (TEMPLATE, {"labels.txt": LISTED}),
    "template given labels": (edited(TEMPLATE, "vflip=True", f"labels={LIST}"), {"labels.txt": "x\ny\nz"}),
    "keywords": (edited(PLAIN, "0.6, 0.2, 5, anchor", "anchor=anchor, nms_value=1 / 5, threshold=0.6"), {}),
    "a class": (edited(PLAIN, "anchor = (", "class Net:\n  SIDES = (", "5, anchor", "5, Net().SIDES"), {}),
    "a dict": (edited(PLAIN, LIST, '{2: "blue", 0: "red", 1: "green"}'), {}),
    "a module": (edited(PLAIN, f"classes = {LIST}", "from info import labels as classes"), {"info.py": LISTED}),
    "json": (edited(PLAIN, LIST, "json.load(open('/flash/n.json'))"), {"n.json": LIST}),
    "a split": (
        edited(PLAIN, LIST, "[n.strip() for n in open('n.txt').read().split(',')]"),
        {"n.txt": "red, green,blue"},
    ),
    "anchors from a loop": (
        edited(PLAIN, f"({SIDES})", "[]\nfor side in open('a.txt').read().split(','):\n  anchor.append(float(side))"),
        {"a.txt": SIDES},
    ),
    "anchors only beside it": (edited(PLAIN, f"({SIDES})", "uart.read()"), {"anchor.txt": SIDES}),
    "a thread": (edited(TEMPLATE, f"main(anchors=[{SIDES}], vflip=True)", f"start(main, ([{SIDES}], {LIST}))"), {}),
    "a later mode": (edited(PLAIN, "while True:", "mode = 0\nwhile True:\n  if mode:") + "  mode = 1", {}),
    "a copy": (edited(PLAIN, "sensor.set_windowing((224, 224))", "", "shot()", "shot().copy((48, 8, 224, 224))"), {}),
    "tabs and spaces": (PLAIN + "\tprint(box)\n", {}),
    "leading zeros": (edited(PLAIN, "((224, 224))", "((0224, 224))"), {}),
    "a name that Python refuses": (edited(PLAIN, "classes", "类别（一）"), {}),
    "gbk comments": (("# 加载模型\n" + edited(PLAIN, "0x300000)", "0x300000)  # 地址")).encode("gbk"), {}),
    "a text in any code page": ((PLAIN + "print('café')\n").encode("cp1252"), {}),
    "utf-16 from Windows": (PLAIN.replace("\n", "\r\n").encode("utf-16"), {}),
}


@pytest.mark.parametrize("name", SAME_SCRIPTS)
def test_values_are_followed_however_a_script_passes_them(card_from, notes, name):
    script, files = SAME_SCRIPTS[name]
    assert decoding(card_from(script, files=files)) == (LABELS, ANCHORS, 0.6, 0.2, WINDOW)
    assert "not valid Python" not in notes.text


def test_a_comment_in_another_encoding_does_not_garble_the_labels(card_from):
    script = "# 类别名称\n".encode("gbk") + edited(PLAIN, "red", "红色").encode()
    assert card_from(script).labels == ("红色", "green", "blue")


def test_a_line_that_is_no_python_is_named_and_passed_over(card_from, notes):
    assert card_from(PLAIN + "      x = = 1\n").labels == LABELS
    assert "Line 13 of boot.py" in notes.text


def test_nothing_in_a_script_is_run(card_from, tmp_path):
    mark = str(tmp_path / "ran")
    start = f"import os\nos.mkdir({mark!r})\nopen({mark!r}, 'w')\nexec({f'os.mkdir({mark!r})'!r})\n"
    start += "x = 9 ** 9 ** 9, [0] * 99999999999\n"
    assert card_from(start + f"eval({f'open({mark!r}, chr(119))'!r})\n" + PLAIN).labels == LABELS
    assert not (tmp_path / "ran").exists()


def test_only_files_beside_the_script_are_opened(tmp_path):
    write_files(tmp_path, {"outside.txt": "a\nb"})
    script = f"one = open('../outside.txt').readlines()\ntwo = open({str(tmp_path / 'outside.txt')!r}).readlines()"
    assert trace(script, tmp_path / "sd" / "boot.py").lists == []


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from((PLAIN + TEMPLATE + CANMV + CLASSIFYING).splitlines()), max_size=25))
def test_shuffled_lines_give_a_trace_or_a_clear_error(tmp_path_factory, lines):
    try:
        traced = trace("\n".join(lines), tmp_path_factory.getbasetemp() / "boot.py")
    except KpukitError as error:
        assert "boot.py" in str(error)
    else:
        assert not traced.tasks or any("load" in line for line in lines)


def test_flips_are_reported_as_flags(run_cli, tmp_path):
    write_files(tmp_path, {"boot.py": TEMPLATE, "m.kmodel": SQUARE, "labels.txt": LISTED})
    result = run_cli("card", tmp_path / "m.kmodel", "--script", tmp_path / "boot.py", "--out", tmp_path / "n.kmodel")
    assert "kpukit deploy MODEL --vflip\n" in result.output
    assert read_model(tmp_path / "n.kmodel").card.anchors == ANCHORS


@pytest.mark.parametrize(("renewal", "flags"), [("; img.pix_to_ai()", "MODEL --hflip\n"), ("", "MODEL --vflip\n")])
def test_a_half_turn_counts_only_if_the_kpu_sees_it(card_from, notes, renewal, flags):
    card_from(
        edited(
            PLAIN, "task =", "sensor.set_vflip(1)\ntask =", "shot()", f"shot().rotation_corr(z_rotation=180.0){renewal}"
        )
    )
    assert flags in notes.text


def test_a_classifier_with_numbered_labels_and_an_inverted_picture(card_from, notes):
    script = edited(
        CLASSIFYING, "shot()", "shot().resize(224, 224)\n    img.invert(); img.strech_char(1); img.pix_to_ai()"
    )
    card = card_from(script, CLASSIFIER, {"labels.txt": "0 a\r\n1 b\r\n2 c\r\n3 b c\r\n\r\n"})
    assert (card.task, card.labels, card.crop, card.invert) == ("classifier", ("a", "b", "c", "b c"), WINDOW, True)
    assert "also calls strech_char" in notes.text


@pytest.mark.parametrize(("framesize", "crop"), [("VGA", (104, 64, 112, 112)), ("B64X64", (40, 0, 240, 240))])
def test_a_window_is_measured_in_its_frame(card_from, framesize, crop):
    assert card_from(edited(PLAIN, "QVGA", framesize)).crop == crop


@pytest.mark.parametrize(
    ("change", "flag", "value"),
    [
        (("kpu.init_yolo2(task, 0.6", "kpu.init_yolo2(task, 0.6 if key.value() else 0.8"), "threshold", 0.7),
        (("task =", "if key.value():\n  classes = ['x', 'y', 'z']\ntask ="), "labels", ("a", "b", "c")),
        (("kpu.init", "if key.value():\n  anchor = (1, 1, 1, 1, 1, 1, 1, 1, 1, 1)\nkpu.init"), "anchors", ANCHORS),
    ],
)
def test_two_readings_are_both_shown_with_the_argument_that_settles_it(card_from, change, flag, value):
    with pytest.raises(KpukitError, match=rf"could be \(.*\) or \(.*\). Say which with `{flag}`"):
        card_from(edited(PLAIN, *change))
    assert getattr(card_from(edited(PLAIN, *change), **{flag: value}), flag) == value


def test_of_several_models_the_files_name_or_its_shape_tells_which(card_from):
    other = edited(PLAIN, "0.6", "0.9", "red", "pink")
    assert card_from(other + edited(PLAIN, "0x300000", "'/sd/m.kmodel'")).threshold == 0.6
    both = PLAIN + edited(CLASSIFYING, '"/sd/m.kmodel"', "0x500000")
    assert card_from(both, files={"labels.txt": "a\nb\nc\nd"}).labels == LABELS
    assert card_from(both, CLASSIFIER).labels == tuple("abcd")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("print('hello')", "loads no model"),
        (edited(PLAIN, "224", "128"), "is for another model"),
        (edited(PLAIN, ', "blue"', ""), "3 classes, but 2 labels"),
        (edited(PLAIN, "yolo2", "yolo3"), "YOLOv3"),
        (edited(PLAIN, f"({SIDES})", "uart.read()"), "Give `anchors`"),
        ("x = " + "[" * 5000, "boot.py"),
        ("#" * 600_000, "over 512 KiB"),
    ],
    ids=range(7),
)
def test_what_stops_a_reading_is_named(card_from, script, message):
    with pytest.raises(KpukitError, match=message):
        card_from(script)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("[]", ("0", "1", "2")), ("['a', 'b', 'c', 'unsure']", ("a", "b", "c")), ("['a', 'b', 'b']", ("a", "b", "b (2)"))],
)
def test_labels_that_are_missing_spare_or_shared(card_from, notes, labels, expected):
    assert card_from(edited(PLAIN, LIST, labels)).labels == expected
    assert "boot.py" in notes.text


@pytest.mark.parametrize(
    ("changes", "padding", "shift_y"),
    [((), (0, 16), -8), (("(), 0, 0)", "(), 0, 8)"), (8, 8), 0), (("img_h=240", "img_h=256"), (0, 16), 0)],
)
def test_canmvs_padding_and_its_decoders_shift_are_kept(card_from, changes, padding, shift_y):
    card = card_from(edited(CANMV, *changes), PADDED)
    assert decoding(card) == (LABELS, ANCHORS, 0.6, 0.4, (0, 0, 320, 240))
    assert (card.padding, card.shift_y) == (padding, shift_y)


def test_a_crop_takes_the_place_of_the_padding(card_from):
    card = card_from(CANMV, PADDED, crop=(10, 0, 300, 240))
    assert (card.crop, card.padding, card.shift_y) == ((10, 0, 300, 240), (0, 0), 0)


CONFIG = {"model": {"type": "Detector", "anchors": [side for pair in ANCHORS for side in pair], "labels": LABELS}}
PIXELS_THEN_CELLS = f"32, 48, 64, 80, 96, 112, 128, 144, 160, 176\n{SIDES}"
FOLDERS = {
    "maixhub": {
        "model-7.kmodel": SQUARE,
        "main.py": edited(TEMPLATE, "vflip=True", f"labels={LIST}"),
        "report.json": "{}",
    },
    "old maixhub": {"r/m.kmodel": SQUARE, "r/boot.py": TEMPLATE, "r/labels.txt": LISTED, "__MACOSX/r/._m.kmodel": ""},
    "with a package": {"m.kfpkg": pack_model(SQUARE), "boot.py": TEMPLATE, "labels.txt": LISTED},
    "with an older model": {"m.kmodel": SQUARE, "a.kmodel": CLASSIFIER, "boot.py": TEMPLATE, "labels.txt": LISTED},
    "canmv": {"det.kmodel": SQUARE, "label.txt": "\ufeffred\ngreen\nblue\n", "anchor.txt": PIXELS_THEN_CELLS},
    "axelerate": {"2021-03-04_10-20-30/YOLO_best_mAP.kmodel": SQUARE, "config.json": json.dumps(CONFIG)},
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_or_zip_needs_nothing_else(tmp_path, name, zipped):
    model = write_files(tmp_path / "folder", FOLDERS[name])
    if zipped:
        model = tmp_path / "result.zip"
        with zipfile.ZipFile(model, "w") as archive:
            for member, content in FOLDERS[name].items():
                archive.writestr(member, content)
    card = kpukit.inspect(model).card
    assert (card.labels, card.anchors) == (LABELS, ANCHORS)
    assert kpukit.card(model, tmp_path / "new.kmodel") == card


def test_a_folder_is_deployed_and_predicted_with(tmp_path, notes):
    folder = write_files(tmp_path / "folder", FOLDERS["old maixhub"])
    (tmp_path / "sd").mkdir()
    kpukit.deploy(folder, sd=tmp_path / "sd", backups=tmp_path / "backups", reporter=notes)
    (deployed,) = (tmp_path / "sd").glob("*.kmodel")
    assert decoding(read_model(deployed).card) == (LABELS, ANCHORS, 0.6, 0.2, WINDOW)
    assert "--vflip" in notes.text
    (box,) = kpukit.predict(folder, squares(("green", 80, 40), side=32))
    assert (box.label, round(box.x), round(box.w)) == ("green", 80, 32)


def test_pack_says_what_it_took_from_a_folder(tmp_path, notes):
    write_files(tmp_path, {"project/m.kmodel": SQUARE, "project/boot.py": PLAIN})
    kpukit.pack(tmp_path / "project", tmp_path / "out.kfpkg", reporter=notes)
    assert "The card was made" in notes.text


def test_an_axelerate_classifiers_labels_lie_above_its_session(tmp_path):
    write_files(tmp_path, {"2021-03-04_10-20-30/Classifier_best.kmodel": CLASSIFIER, "labels.txt": "a\nb\nc\nd\n"})
    assert read_model(tmp_path / "2021-03-04_10-20-30").card.labels == tuple("abcd")


def test_a_folder_that_gives_no_card_says_why(tmp_path):
    write_files(tmp_path, {"m.kmodel": SQUARE, "boot.py": edited(PLAIN, ', "blue"', "")})
    assert "3 classes, but 2 labels" in kpukit.inspect(tmp_path).notes[0]
    with pytest.raises(KpukitError, match=r"`kpukit card` must make one.*3 classes, but 2 labels"):
        kpukit.predict(tmp_path, squares())
    write_files(tmp_path, {"n.kmodel": SQUARE})
    with pytest.raises(KpukitError, match=r"several models \(m.kmodel, n.kmodel\)"):
        kpukit.inspect(tmp_path)


def test_a_models_own_card_goes_before_a_script_in_its_folder(tmp_path):
    write_files(tmp_path, {"m.kmodel": detector(input_size=(224, 224), cell=32), "boot.py": PLAIN})
    assert read_model(tmp_path).card.threshold == 0.5
