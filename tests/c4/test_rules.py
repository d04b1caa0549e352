import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t5keras import c4
from t5keras.c4 import rules
from t5keras.c4.settings import OPTIONAL_RULES
from t5keras.errors import InputError
from tests.c4.crawl import SPAN, prose

GOOD = prose(0, 3)
GERMAN = ["Der alte Wärter stieg jeden Abend die Treppe hinauf.", "Er sagte nur: „Das Licht ist schön.“"] * 2


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    words = tmp_path_factory.mktemp("list") / "words"
    words.write_text("turnip\nrotten egg\n")

    def clean(lines, **settings):
        text = c4.Cleaner(c4.Settings(badwords=words, **settings)).clean("\n".join(lines))
        return text and text.split("\n")

    return clean


@pytest.mark.parametrize(
    ("rule", "kept", "dropped"),
    [
        *(("end_punctuation", f"We all went back home{mark}", "We all went back home") for mark in '.!?"”'),
        ("end_punctuation", "We all went (back) home.", "We all went (back home.)"),
        ("ellipsis", "We all went back home..", "We all went back home..."),
        ("few_words", "We all went back home.", "We all went home."),
        ("long_word", f"We all went {'a' * 1000} home.", f"We all went {'a' * 1001} home."),
        ("javascript", "We all like a Java script.", "We all like some JavaScript."),
        ("policy", "Read about the terms of office.", "Read about the Terms of Use."),
        ("policy", "Read about privacy and policy.", "Read about our privacy policy."),
        ("policy", "Read about our cookie recipe.", "Read about our cookie policy."),
        *(
            ("policy", "This site likes its cookies.", f"This site {use} cookies too.")
            for use in ("use", "uses")
        ),
        ("policy", "Agree to the use of biscuits.", "Agree to the use of cookies."),
    ],
    ids=lambda value: value[:24],
)
def test_a_line_rule_drops_only_the_line_past_its_boundary(clean, rule, kept, dropped):
    assert clean([*GOOD, kept, dropped], skip=["language"]) == [*GOOD, kept]
    assert clean([*GOOD, kept, dropped], skip=["language", rule]) == [*GOOD, kept, dropped]


@pytest.mark.parametrize(
    ("rule", "kept", "dropped"),
    [
        ("few_sentences", GOOD, GOOD[:2]),
        ("few_sentences", [" ".join(GOOD)], ["Dr. Li met Mr. J. Smith at 3.5 p.m. today. He left."]),
        ("lorem_ipsum", [*GOOD, "The lorem is no ipsum."], [*GOOD, "It says Lorem Ipsum here."]),
        ("curly_bracket", [*GOOD, "It has a } in it."], [*GOOD, "It has a { in it."]),
        ("bad_words", [*GOOD, "We had turnips for lunch."], [*GOOD, "We had a Turnip for lunch."]),
        ("bad_words", [*GOOD, "The egg was a rotten one."], [*GOOD, "It was a (rotten  egg) then."]),
        ("language", GOOD, GERMAN[:1] * 3),
    ],
)
def test_a_page_rule_drops_only_the_page_past_its_boundary(clean, rule, kept, dropped):
    assert clean(kept) == kept
    assert clean(dropped) is None
    assert clean(dropped, skip=[rule]) == dropped


def test_a_page_may_have_190000_characters(clean):
    def page(length):
        return [*GOOD, "x" * (length - len("\n".join(GOOD)) - 1)]

    assert clean(page(190_000)) == GOOD
    assert clean(page(190_001)) is None
    assert clean(page(190_001), skip=["long_page"]) == clean(page(190_001), max_page_length=190_001) == GOOD


def test_what_only_a_dropped_line_holds_does_not_drop_the_page(clean):
    assert clean([*GOOD, "lorem ipsum", "if (x) {", "turnip", "Enable JavaScript { to see it."]) == GOOD


def test_thresholds_can_be_changed(clean):
    assert clean([*GOOD, "We went home.", "Go home."], min_words=3) == [*GOOD, "We went home."]
    assert clean(GOOD, min_sentences=4) is None
    assert clean([*GOOD, f"We all went {'a' * 21} home."], max_word_length=20) == GOOD
    assert clean([*GOOD, "We all went back home;"], end_marks=".;") == [*GOOD, "We all went back home;"]


@pytest.mark.parametrize("marker", ["[1]", "[23]", "[citation needed]", "[edit]", " [4]"])
def test_a_citation_marker_is_stripped_or_its_line_dropped(clean, marker):
    page = [*GOOD, f"The city fell in the end.{marker}", "The city [sic] fell in the end."]
    assert clean(page) == [*GOOD, "The city fell in the end.", page[-1]]
    page = [*GOOD, f"The city{marker} fell in the end."]
    assert clean(page, citations="drop") == GOOD
    assert clean(page, skip=["citations"]) == page


def test_the_language_must_reach_the_probability(clean):
    mixed = [
        "The hotel is in the centre.",
        "Het hotel is in het centrum.",
        "It is a water park in Amsterdam.",
    ]
    language, probability = rules.detect_language("\n".join(mixed))
    assert 0.5 < probability < 0.99
    assert clean(mixed, language=language) is None
    assert clean(mixed, language=language, min_probability=probability) == mixed
    assert clean(mixed, language=language, min_probability=probability + 1e-9) is None
    assert rules.is_language("\n".join(mixed), language, probability)
    assert not rules.is_language("\n".join(mixed), language)
    assert len({rules.detect_language("\n".join(mixed), seed) for seed in range(4)}) > 1
    assert not rules.is_language("12345 !")


def test_other_languages_have_their_own_punctuation_and_words(clean, tmp_path):
    assert clean(GERMAN, language="de") == GERMAN
    assert clean(GOOD, language="de") is None
    japanese = "今日は友達と学校へ行きました。天気がとても良かったです。明日も一緒に行きたいです。"
    assert clean([japanese, "はい。"], language="ja") == [japanese]
    (tmp_path / "ja").write_text("学校", encoding="utf-8")
    assert c4.Cleaner(c4.Settings(language="ja", badwords=tmp_path / "ja")).clean(japanese) is None


def test_unfiltered_is_the_language_alone(clean):
    page = ["Menu", "A turnip { lorem ipsum[1]", *GOOD[:2]]
    assert clean(page, unfiltered=True) == page
    assert clean(GERMAN, unfiltered=True) is None
    assert clean([" "], skip=OPTIONAL_RULES) is None


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("ass", True),
        ("A first-class passenger.", False),
        ("kick-ASS!", True),
        ("ass_1", False),
        ("They like s&m.", True),
        ("Texas&more", False),
        ("2 left\nfeet", False),
        ("my 2 left feet", True),
        ("my 12 left feet", False),
        ("So 🙈 there", True),
    ],
)
def test_bad_words_match_whole(text, found):
    assert rules.has_bad_word(text, ["Ass", "s&m", "2 left feet", "🙈", " "]) == found


@pytest.mark.parametrize(
    "parts",
    [
        ["It rained. ", "Did it? ", "Yes!"],
        ['He said "Go." ', "She went (fast.) ", "The end."],
        ["Prof. A. B. Li of the U.S. Navy paid $3.50, e.g. at example.com on Jan. 5."],
        ["We sell nails, screws etc. ", "They are cheap... or so."],
        ["It was 1999. ", "Am 3. des Monats ging er."],
        ["好。", "「对！」", "走吧"],
    ],
)
def test_sentences_end_where_a_reader_would_end_them(parts):
    assert rules.sentences("".join(parts)) == parts


def test_one_copy_of_three_sentences_stays_and_two_are_no_span():
    a, b = prose(1), prose(2)
    first, second = " ".join([*a, *SPAN]), f"{b[0]} {SPAN[0].upper()}\n{SPAN[1]}\n{SPAN[2]}  {b[1]}"
    assert rules.remove_duplicates([first, second]) == [first, f"{b[0]}\n{b[1]}"]
    pair = " ".join([*b, *SPAN[:2]])
    assert rules.remove_duplicates([first, pair]) == [first, pair]
    assert rules.remove_duplicates([first, pair], length=2) == [first, " ".join(b)]
    assert rules.remove_duplicates(["\n".join([*SPAN, a[0], *SPAN])]) == ["\n".join([*SPAN, a[0]])]
    assert rules.remove_duplicates(["A.\nB.\na.", "b.\nC."], by_line=True) == ["A.\nB.", "C."]


def test_the_one_copy_of_a_span_is_not_cut_for_an_overlapping_span():
    assert rules.remove_duplicates(["B! C! D!", "A! B! C! D!", "A! B! C!"]) == ["B! C! D!", "A! B! C!", ""]
    assert rules.remove_duplicates(["Go! " * 9]) == ["Go! Go! Go!"]


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=9), max_size=5))
def test_no_span_stays_whole_in_two_places(pages):
    # The case of a sentence's letters spells its place, which the hash ignores.
    def spell(letter, place):
        return letter + "".join("xX"[int(bit)] for bit in f"{place:04b}") + "!"

    left = rules.remove_duplicates([" ".join(spell(c, i) for i, c in enumerate(page)) for page in pages])
    whole = collections.Counter()
    for page, text in zip(pages, left, strict=True):
        for start in range(len(page) - 2):
            if all(spell(page[i], i) in text for i in range(start, start + 3)):
                whole["".join(page[start : start + 3])] += 1
    assert set(whole.values()) <= {1}
    assert whole or all(len(page) < 3 for page in pages[:1])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"skip": ["javascrpt"]}, "Did you mean 'javascript'"),
        ({"language": "english"}, "--language cannot be 'english'"),
        ({"min_words": -1}, "--min-words must be a whole number"),
        ({"min_probability": 99}, "from 0 to 1"),
        ({"validation_fraction": float("nan")}, "from 0 to 1"),
        ({"badwords": ["turnip"]}, "must name a file"),
        ({"end_marks": ""}, "--skip end_punctuation"),
    ],
)
def test_a_wrong_setting_is_named(settings, words):
    with pytest.raises(InputError, match=words):
        c4.Settings(**settings)
