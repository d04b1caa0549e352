import pytest
from hypothesis import given
from hypothesis import strategies as st

from t5keras.data.files import read_lines
from t5keras.errors import DataWarning, InputError


@pytest.fixture
def lines(tmp_path):
    def read(content):
        (tmp_path / "a.txt").write_bytes(content)
        return list(read_lines(tmp_path / "a.txt"))

    return read


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\ufeff"))),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_lines_survive_any_ending_and_unicode_encoding(tmp_path_factory, texts, ending, encoding):
    path = tmp_path_factory.getbasetemp() / "lines.txt"
    path.write_bytes("".join(text + ending for text in texts).encode(encoding))
    assert list(read_lines(path)) == texts


def test_windows_1252_is_found_however_late_it_shows(lines):
    with pytest.warns(DataWarning, match="line 50001: not UTF-8.*'café'"):
        assert lines(b"plain\n" * 50_000 + "a café “€”\n".encode("cp1252"))[-1] == "a café “€”"


def test_stray_separators_do_not_shift_lines(lines):
    assert lines("a\rb\nc\u2028d\x85e\n".encode()) == ["a\rb", "c\u2028d\x85e"]


@pytest.mark.filterwarnings("ignore::t5keras.errors.DataWarning")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("é\n".encode() + "é\n".encode("cp1252"), "line 2: not UTF-8, as line 1 is"),
        ("é\n".encode("cp1252") + "é\n".encode(), "line 2: not Windows-1252, as line 1 is"),
        ("Größe für".encode() + b"\xc3", "line 1: UTF-8 text with a damaged character"),
        (b"a\n\x81\n", "line 2: neither"),
        ("abc".encode("utf-16")[:-1], "damaged UTF-16"),
        (b"some text\nand a \0 byte\n", "line 2: a NUL byte"),
    ],
)
def test_text_that_cannot_be_decoded_is_refused(lines, content, message):
    with pytest.raises(InputError, match=message):
        lines(content)
