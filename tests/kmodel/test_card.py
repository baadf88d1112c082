import json
import struct
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kpukit
from kpukit.core.card import Card, centre_crop
from kpukit.core.errors import KpukitError
from kpukit.device.kfpkg import Entry, pack_model, write_package
from kpukit.device.models import read_model
from kpukit.kmodel.card import with_card
from kpukit.kmodel.model_file import ModelFile
from kpukit.kmodel.v3 import parse
from kpukit.onboard import cardreader
from support.models import classifier, detector

ANCHORS = "1,1,2,2,3,3,4,4,5,5"
CARD = ModelFile.from_bytes(detector()).card
BARE = detector()[: parse(detector()).length]


@pytest.fixture
def give_card(run_cli, tmp_path):
    def run(*options, data=BARE):
        (tmp_path / "in.kmodel").write_bytes(data)
        result = run_cli("card", tmp_path / "in.kmodel", *options, "--out", tmp_path / "out.kmodel")
        assert (result.exit_code == 0) == (tmp_path / "out.kmodel").exists()
        return result.stderr if result.exit_code else read_model(tmp_path / "out.kmodel").card

    return run


@given(
    labels=st.tuples(*[st.text(min_size=1).filter(str.strip)] * 3),
    anchors=st.tuples(*[st.tuples(st.floats(0.01, 50), st.floats(0.01, 50))] * 5),
    threshold=st.floats(0, 1),
    scores=st.dictionaries(st.text(), st.floats(0, 1), max_size=3),
)
def test_a_card_round_trips_and_replaces_the_old_one(labels, anchors, threshold, scores):
    card = Card("detector", labels, anchors=anchors, threshold=threshold, scores=scores)
    data = with_card(detector(), card)
    assert ModelFile.from_bytes(data).card == card
    assert data == with_card(BARE, card)


@given(st.integers(0, len(detector()) - 1), st.integers(0, 7))
def test_no_flipped_bit_leaves_a_model_that_seems_sound(offset, bit):
    data = bytearray(detector())
    data[offset] ^= 1 << bit
    with pytest.raises(KpukitError):
        ModelFile.from_bytes(bytes(data)).require_card()


@pytest.mark.parametrize(
    ("flash", "code"),
    [
        (b"", "no-model"),
        (b"LDMK\5\0\0\0", "model-version"),
        (detector()[:-1], "card-damaged"),
        (BARE + struct.pack("<4sIII", b"KPUC", 3, 0, 0), "card-version"),
        (BARE + struct.pack("<4sIII", b"KPUC", 1, 2**31, 0), "card-damaged"),
    ],
    ids=range(5),
)
def test_the_boards_reader_tells_faults_apart(flash, code):
    with pytest.raises(cardreader.CardError) as caught:
        cardreader.read_card(lambda offset, count: flash[offset : offset + count].ljust(count, b"\xff"))
    assert caught.value.args[0] == code


def test_the_boards_reader_finds_the_card_and_the_models_checksum():
    def read(offset, count):
        return detector()[offset : offset + count]

    card = cardreader.read_card(read)
    assert (card["labels"], card["output"]) == (["red", "green", "blue"], [40, 15, 20])
    assert card["model_crc"] == cardreader.model_crc(read)


def test_centre_crop():
    assert [centre_crop(size) for size in [(160, 120), (28, 28), (200, 50)]] == [
        (0, 0, 320, 240),
        (40, 0, 240, 240),
        (0, 80, 320, 80),
    ]


def test_a_model_is_found_in_a_package_or_a_run_folder(tmp_path):
    (tmp_path / "model.kmodel").write_bytes(detector())
    (tmp_path / "renamed.zip").write_bytes(pack_model(detector()))
    assert read_model(tmp_path).data == read_model(tmp_path / "renamed.zip").data == detector()


@pytest.mark.parametrize(("contents", "message"), [([b"text"], "holds no kmodel"), ([BARE, BARE], "several")])
def test_a_package_must_hold_one_model(tmp_path, contents, message):
    entries = [Entry(f"{index}.bin", 0x300000 + (index << 20), data) for index, data in enumerate(contents)]
    (tmp_path / "x.kfpkg").write_bytes(write_package(entries))
    with pytest.raises(KpukitError, match=message):
        read_model(tmp_path / "x.kfpkg")


@pytest.mark.parametrize("anchors", [ANCHORS, "anchor = (1, 1, 2, 2, 3, 3, 4, 4, 5, 5)", "[[1,1],[2,2]] 3 3 4 4 5. 5."])
def test_the_card_command_takes_anchors_as_scripts_have_them(give_card, anchors):
    assert give_card("--labels", "red, green,blue", "--anchors", anchors) == CARD


@pytest.mark.parametrize(
    "text",
    [
        "red\ngreen\nblue",
        "\ufeffred \r\ngreen\r\n\r\nblue\r\n",
        "red,green,blue\n",
        "red，green，blue",
        'labels = ["red", "green", "blue"]\n',
        "labels = [\n'red',\n'green',\n'blue',\n]",
    ],
)
def test_labels_may_come_from_a_file(give_card, tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert give_card("--labels", tmp_path / "labels.txt", "--anchors", ANCHORS) == CARD


def test_labels_may_come_from_a_data_yaml_and_anchors_from_a_file(give_card, tmp_path):
    (tmp_path / "data.yaml").write_text("names: {2: blue, 0: red, 1: green}")
    (tmp_path / "anchors.txt").write_bytes(b"\xef\xbb\xbf1, 1, 2, 2,\r\n3, 3, 4, 4, 5, 5\r\n")
    assert give_card("--labels", tmp_path / "data.yaml", "--anchors", tmp_path / "anchors.txt") == CARD


@pytest.mark.parametrize(("name", "advice"), [("net.keras", "kpukit compile"), ("m.smodel", "encrypted")])
def test_a_file_that_is_often_taken_for_a_kmodel_is_named(run_cli, tmp_path, name, advice):
    (tmp_path / name).write_bytes(b"PK\3\4")
    assert advice in run_cli("inspect", tmp_path / name).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "no labels yet"),
        (["--labels", "a,b,c"], "give --anchors"),
        (["--labels", "a,b", "--anchors", ANCHORS], "Give 5 anchors with 3 labels"),
        (["--labels", "a,,c", "--anchors", ANCHORS], "no name"),
        (["--labels", "missing.txt"], "cannot be opened"),
        (["--labels", "a,b,c", "--anchors", "1,2,3"], "a width and a height"),
        (["--labels", "a,b,c", "--anchors", "1,x"], "not a list of numbers"),
        (["--labels", "a,b,c", "--anchors", ANCHORS[:-1] + "nan"], "above zero"),
        (["--labels", "a,b,c", "--anchors", "10,14,23,27,37,58,81,82,135,169"], "divide each by 16"),
        (["--labels", "a,b,c", "--anchors", ANCHORS, "--crop", "100,0,240,240"], "leaves the camera frame"),
        (["--labels", "a,b,c", "--anchors", ANCHORS, "--threshold", "50"], "from 0 to 1"),
    ],
)
def test_a_card_that_does_not_fit_is_refused(give_card, options, message):
    assert message in give_card(*options)


def test_a_classifier_takes_no_anchors_and_a_label_for_each_score(give_card):
    assert "Give no anchors" in give_card("--anchors", "1,1", data=classifier())
    assert "Give 4 labels" in give_card("--labels", "a,b", data=classifier())
    assert give_card("--labels", "a,b,c,d", data=classifier(input_size=(64, 64))).crop == (40, 0, 240, 240)


def test_editing_a_card_keeps_the_rest_but_not_scores_that_no_longer_hold(give_card):
    scored = replace(CARD, scores={"map50": 0.9})
    assert give_card("--threshold", "0", data=with_card(BARE, scored)) == replace(scored, threshold=0)
    assert give_card("--invert", data=with_card(BARE, scored)) == replace(CARD, invert=True)


def test_a_damaged_card_can_be_replaced_but_a_damaged_model_cannot_get_a_fresh_checksum(give_card):
    options = "--labels", "red,green,blue", "--anchors", ANCHORS
    assert "fails the checksum" in give_card(*options, data=detector()[:256] + b"\1" + detector()[257:])
    assert give_card(*options, data=detector()[:-5]) == CARD


def test_card_json(run_cli, tmp_path):
    result = run_cli("card", tmp_path, "--out", tmp_path / "n.kmodel")
    assert "a folder with no model.kmodel" in result.stderr
    (tmp_path / "m.kmodel").write_bytes(detector())
    result = run_cli("card", tmp_path / "m.kmodel", "--iou", "0.4", "--out", tmp_path / "m.kmodel", "--json")
    assert json.loads(result.stdout)["iou"] == read_model(tmp_path / "m.kmodel").card.iou == 0.4


@pytest.mark.parametrize("anchors", [CARD.anchors, [1, 1, 2, 2, 3, 3, 4, 4, 5, 5], ANCHORS])
def test_a_card_from_python(tmp_path, anchors):
    (tmp_path / "classes").write_text("red\ngreen\nblue\n")
    out = str(tmp_path / "out.kmodel")
    written = kpukit.card(kpukit.Model(BARE), out, labels=tmp_path / "classes", anchors=anchors)
    model = kpukit.load(out)
    assert written == model.card == CARD
    assert kpukit.load(model) is model


def test_one_loaded_model_does_not_replace_another(tmp_path):
    kpukit.card(kpukit.Model(detector()), tmp_path / "out.kmodel")
    with pytest.raises(KpukitError, match="`overwrite=True`"):
        kpukit.card(kpukit.Model(classifier()), tmp_path / "out.kmodel")
    assert kpukit.load(tmp_path / "out.kmodel").card == CARD
