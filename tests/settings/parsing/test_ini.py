import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from perfdoctor.record.errors import UserError
from perfdoctor.settings.parsing.ini import MAX_BYTES, ini_text, parse_ini
from tests.engines.stand_in_config_ini import applied_sections

LINES = ["[*]", "[default]", "[ *] ; all", "[* ]", "[a#b]", "", " # note", "c=1", "t = 2 ;x", "é = 1", " t = 3", "c"]
TEXT = st.text(" \t=;#\"'\\:é\x0b\u2028ab1", max_size=8)
LINE = st.one_of(st.sampled_from(LINES), st.builds("{} ={}".format, st.sampled_from(["t", "c", "a.b-c"]), TEXT))
FILES = st.lists(st.tuples(LINE, st.sampled_from(["\n", "\r\n", "\r"])).map("".join), max_size=8).map("".join)


def pairs(text):
    return [(entry.key, entry.value) for entry in parse_ini(text.encode(), "config.ini")]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("t = 1\n[*]\nt = 2\n[model]\nt = 3", [("t", "2"), ("t", "1")]),
        ("t = 1\n[default]\nc = 2", [("c", "2")]),
        ("[*]\nt = 1\n[*]\nc = 2", [("c", "2")]),
        ("[* ]\nt = 1", []),
        ("t=1\rt\t=\t2 \r\n\n ; note", [("t", "2")]),
        ('key = "a#b"\nother = a = b;c\nnone =', [("key", '"a'), ("none", ""), ("other", "a = b")]),
    ],
)
def test_what_is_applied_and_in_which_order(text, wanted):
    assert pairs(text) == wanted


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"t = 1\n  api-key = hush", "line 2 of"),
        (b"--threads = 1", "line 1 of"),
        (b"[*]\nconnect", "line 2 of"),
        (b"t: 1", "line 1 of"),
        ("t = 1".encode("utf-8-sig"), "byte order mark"),
        ("t = 1".encode("utf-16"), "UTF-8"),
        ("# café".encode("latin-1"), "UTF-8"),
        (b"#" * (MAX_BYTES + 1), "over 256 KiB"),
    ],
    ids=range(8),
)
def test_what_llama_cpp_refuses_is_refused_without_quoting_it(data, said):
    with pytest.raises(UserError, match=said) as refused:
        parse_ini(data, "some/config.ini")
    assert "some/config.ini" in str(refused.value) and "hush" not in str(refused.value)


@given(FILES)
@example("[*]\nc=1\n[ *] ; all\nt = 2")
def test_it_agrees_with_a_second_reading_of_the_grammar_and_its_copy_reads_the_same(text):
    sections = applied_sections(text)
    if sections is None:
        with pytest.raises(UserError):
            pairs(text)
    else:
        assert pairs(text) == [pair for section in sections for pair in sorted(section.items())]
        entries = parse_ini(text.encode(), "config.ini")
        assert parse_ini(ini_text(list(entries)).encode(), "copy") == entries
