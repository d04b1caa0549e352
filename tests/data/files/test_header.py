"""A first row is a header, an example, or a question to the user."""

import pytest

from t5keras.data.files import AmbiguityError, ColumnError, read_examples
from t5keras.text.template import Template

pytestmark = pytest.mark.filterwarnings("error::t5keras.errors.DataWarning")


@pytest.fixture
def pairs(tmp_path):
    """Reads as `predict` does. `|` stands for the delimiter, and `/` for the end of a line."""

    def read(name, rows, **options):
        delimiter = "," if name.endswith(".csv") else "\t"
        (tmp_path / name).write_text(rows.replace("|", delimiter).replace("/", "\n") + "\n", "utf-8")
        return [
            (row.input, row.target)
            for row in read_examples(tmp_path / name, require_targets=False, **options)
        ]

    return read


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize(
    ("rows", "text"),
    [
        ("question|answer/a|b", "a"),
        ("text|topic/a|b", "a"),
        ("id|comment/x1|good", "good"),
        ("|review/0|question/1|bad", "question"),
        ("review|stars/good|5/bad|1", "good"),
        ("user|tweet/ann|The sun is out", "The sun is out"),
        ("text|Is it spam?/Win a boat today|yes", "Win a boat today"),
        ("review/good/bad", "good"),
        ("query|shop/" + "/".join(f"item{n}|x" for n in range(12)), "item0"),
    ],
)
def test_a_clear_header_needs_no_flag(pairs, name, rows, text):
    found = pairs(name, rows)
    assert (found[0][0], len(found)) == (text, rows.count("/"))


@pytest.mark.parametrize(
    "rows",
    [
        "The shop is open|Der Laden ist offen/Hello|Hallo",
        "Hello!|Hallo!/cat|Katze",
        "今日は雨です。|Rain/晴れ|Sun",
        "Great|positive/Bad|negative/Fine|positive",
        "Thanks|comment/Why|question/Nice one|comment",
        "How do I sign in|question/Thanks|comment",
        "It rained all day.|text/Figure 1|caption",
        "one|1/two|2",
        "12|twelve/13|thirteen",
    ],
)
def test_a_clear_example_needs_no_flag(pairs, rows):
    expected = [tuple(row.split("|")) for row in rows.split("/")]
    assert pairs("a.tsv", rows) == pairs("a.tsv", rows, template=Template("x: {text}")) == expected


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.tsv", "en|fr/Good night|Bonne nuit/It is late.|Il est tard."),
        ("a.tsv", "Text in English|Text in French/Good night|Bonne nuit"),
        ("a.tsv", "cat|chat/dog|chien"),
        ("a.tsv", "What the guest wrote|Stars/A quiet room.|5/No hot water.|1"),
        (
            "a.tsv",
            "What the guest wrote|Mood/" + "/".join(f"Room {n} was fine.|{'ab'[n % 2]}" for n in range(8)),
        ),
        ("a.tsv", "0|1/cat|chat"),
        ("a.tsv", "Cheers|comment/Can I pay by card|question/Fine shop|review"),
        ("a.csv", "Cheers|comment/Can I pay by card|question/Fine shop|review"),
        ("a.csv", "Can I pay by card|question/Cheers|comment"),
        ("a.txt", "Cheers|comment/Can I pay by card|question"),
    ],
)
def test_a_first_row_that_could_be_either_is_asked_about(pairs, name, rows):
    with pytest.raises(AmbiguityError, match="--header or --no-header"):
        pairs(name, rows)
    assert pairs(name, rows, header=False) == [tuple(row.split("|")) for row in rows.split("/")]


@pytest.mark.parametrize("options", [{"header": True}, {"input_column": "en", "target_column": "fr"}])
def test_a_header_of_unknown_names_is_no_example(pairs, options):
    assert pairs("a.tsv", "en|fr/Good night|Bonne nuit", **options) == [("Good night", "Bonne nuit")]


@pytest.mark.parametrize("first", ["id", "ticket_id", "No.", "", "Unnamed: 0"])
def test_ids_under_a_header_are_never_the_inputs(pairs, first):
    rows = f"{first}|details/7|My card was declined/8|The app is slow"
    with pytest.raises(ColumnError, match=r"'details'.*--input-column"):
        pairs("a.tsv", rows)
    assert pairs("a.tsv", rows, header=True) == [("My card was declined", None), ("The app is slow", None)]


@pytest.mark.parametrize("header", [None, False])
@pytest.mark.parametrize("keys", [("7", "8", "9", "10"), ("ham", "spam", "ham", "ham")])
def test_ids_or_labels_before_the_text_are_asked_about(pairs, keys, header):
    texts = [f"This is text {number}" for number in range(4)]
    rows = "/".join(map("|".join, zip(keys, texts, strict=True)))
    with pytest.raises(AmbiguityError, match="--no-header --input-column 2"):
        pairs("a.tsv", rows, header=header)
    assert pairs("a.tsv", rows, header=False, input_column="2") == list(zip(texts, keys, strict=True))


def test_columns_without_a_header_go_by_number(pairs):
    with pytest.raises(ColumnError, match=r"'1', '2', '3'.*--input-column"):
        pairs("a.csv", "a|b|c", header=False)
    found = pairs("a.csv", "a|b|c", header=False, template=Template("{3} {1}"), target_column="2")
    assert found == [({"3": "c", "1": "a"}, "b")]
    assert pairs("a.csv", "a/b", header=False) == [("a", None), ("b", None)]
