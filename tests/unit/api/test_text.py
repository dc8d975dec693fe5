import pytest

from kuberl_api.text import printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2J\x1b]0;title\x07", r"\x1b[2J\x1b]0;title\x07"),
        ("one\r\ntwo\tthree\0", r"one\r\ntwo\tthree\x00"),
        ("\x9b31m\x7f\x85\u2028", r"\x9b31m\x7f\x85\u2028"),
        ("a\u202eb\u2066c", r"a\u202eb\u2066c"),
        (b"caf\xe9".decode(errors="surrogateescape"), r"caf\udce9"),
    ],
)
def test_unsafe_characters_are_shown_as_escapes(text, shown):
    assert printable(text) == shown == printable(shown)


def test_ordinary_text_is_untouched():
    text = "café 報酬 שלום \U0001f469\u200d\U0001f52c a\u00a0b C:\\runs [bold]"
    assert printable(text) == text
