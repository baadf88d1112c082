"""Bytes become the right text, or the error says what they could be."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kpukit.core.text import UnclearText, decode_text, read_text

LISTS = [
    ("cp1252", "café\r\nthé\r\n"),
    ("cp1252", "niño\r\nseñal\r\n"),
    ("cp1251", "кот\r\n"),
    ("gbk", "猫\r\n狗\r\n"),
    ("gbk", "可回收垃圾\r\n有害垃圾\r\n"),
    ("cp950", "蘋果\r\n香蕉\r\n"),
    ("cp949", "개_a\r\n"),
    ("cp932", "猫\r\n犬\r\n"),
]


@pytest.fixture(autouse=True)
def no_encoding_named(monkeypatch):
    monkeypatch.delenv("KPUKIT_ENCODING", raising=False)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_utf8_is_always_utf8(text, encoding):
    assert decode_text(text.encode(encoding), "a.txt", "gbk") == text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["cat\r\ndog\r\n", "苹果\r\n香蕉\r\n", "0 0.5 0.5 0.25 0.25\r\n"])
def test_what_notepad_calls_unicode_is_read(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize("text", ["", "§±¤\n¶¬¦\n", "齉\n爨\n"])
def test_a_byte_order_mark_settles_it_however_odd_the_text(text):
    assert decode_text(text.encode("utf-16"), "a.txt") == text


def test_a_code_page_with_no_rival_is_read():
    encoding, text = "cp1251", "яблоко\nсобака\nчеловек\nзнак\n"
    assert decode_text(text.encode(encoding), "a.txt") == text


@pytest.mark.parametrize(("encoding", "text"), LISTS)
def test_short_text_is_never_guessed_and_the_advice_works(monkeypatch, encoding, text):
    with pytest.raises(UnclearText, match=r"a\.txt is not UTF-8.* in line 1\. .*KPUKIT_ENCODING") as caught:
        decode_text(text.encode(encoding), "a.txt")
    assert f"'{text.split()[0]}' ({encoding})" in str(caught.value)
    monkeypatch.setenv("KPUKIT_ENCODING", encoding)
    assert decode_text(text.encode(encoding), "a.txt") == text


@pytest.mark.parametrize("note", ["café".encode("cp1252"), "宠物".encode("gbk"), bytes(range(128, 256))])
def test_doubt_matters_only_in_what_is_used(note):
    def code(text):
        return text.partition("#")[0]

    assert code(decode_text(b"cat #" + note, "a.txt", used=code)) == "cat "
    with pytest.raises(UnclearText):
        decode_text(note + b" # cat", "a.txt", used=code)


@pytest.mark.parametrize("encoding", ["ascii", "klingon"])
def test_a_wrong_encoding_is_named(encoding):
    with pytest.raises(UnclearText, match=f"neither UTF-8 nor '{encoding}'"):
        decode_text(b"caf\xe9", "a.txt", encoding)
