import pytest

from perfdoctor.logs.understood import understood_in


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("offloaded 3/33 layers for Max", "offloaded 3/33 layers~~~~~~~~"),
        ("failed to load 4111/x/ggml-cpu", "failed to load ~~~~~~~ggml-cpu"),
        ("using device Max7", "using device ~~~~"),
        ("failed to mlock 4096 of 5309", "failed to mlock 4096~~~~~~~~"),
        ("Max was born on 1984-03-07, 9 MiB ago", "~" * 37),
    ],
)
def test_what_a_rule_needs_is_understood_and_free_text_is_not(message, expected):
    places = understood_in(message)
    assert "".join(each if at in places else "~" for at, each in enumerate(message)) == expected
