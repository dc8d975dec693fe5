"""Jobs that were copied from a web page, a chat or a terminal."""

import pytest

from kuberl_api.errors import InvalidSpec
from kuberl_api.loading import load_job

CLEAN = """\
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: test
spec:
  environment:
    id: CartPole-v1
    kwargs: {mode: "fast", gravity: -9}
  algorithm: {ppo: {}}
  stop:
    envSteps: 1000
"""


@pytest.fixture
def load(tmp_path):
    def read(text, *overrides):
        (tmp_path / "job.yaml").write_text(text)
        return load_job(tmp_path / "job.yaml", overrides)

    return read


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (CLEAN.replace("  ", "\xa0\xa0"), 4, "column 1 has U+00A0 (no-break space)"),
        (CLEAN.replace("  stop", " \xa0stop"), 10, "column 2 has U+00A0 (no-break space)"),
        (CLEAN.replace(": 1000", ":\xa01000"), 11, "U+00A0 (no-break space)"),
        (CLEAN.replace("  stop", "\u3000stop").replace("\n", "\r\n"), 10, "U+3000 (ideographic space)"),
        ("\u200b" + CLEAN, 1, "U+200B (zero width space)"),
        (CLEAN.replace("CartPole-v1", '"Cart\u200bPole-v1"'), 7, "U+200B"),
        (CLEAN.replace("CartPole-v1", "\u201cCartPole-v1\u201d"), 7, "U+201C (left double quotation mark)"),
        (CLEAN.replace("CartPole-v1", "CartPole\u2011v1"), 7, "U+2011 (non-breaking hyphen)"),
        (CLEAN.replace("stop:", "stop\uff1a"), 10, "U+FF1A (fullwidth colon)"),
        (CLEAN.replace("kind", "\x1b[34mkind"), 2, "U+001B"),
        (CLEAN.replace("  stop", "\tstop"), 10, "tabs"),
        (f"```yaml\n{CLEAN}```\n", 1, "Markdown code fence (```)"),
        (f"{CLEAN}```\n", 12, "Markdown code fence"),
        (f"~~~\n---\n{CLEAN}~~~\n", 1, "Markdown code fence (~~~)"),
        (f"$ cat job.yaml\n{CLEAN}", 1, "shell prompt ($)"),
        (f"(rl) me@box:~/rl$ cat job.yaml\n{CLEAN}", 1, "shell prompt (me@box:~/rl$)"),
        (f"{CLEAN}$", 12, "shell prompt ($)"),
        (f"kubectl apply -f - <<EOF\n{CLEAN}EOF\n", 1, "shell command"),
        ("".join(f"> {line}\n" for line in CLEAN.splitlines()), 1, "as in an email (>)"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_refusal_names_the_character_and_its_line(load, text, line, words):
    with pytest.raises(InvalidSpec) as refusal:
        load(text)
    first = refusal.value.problems[0]
    assert first.path.endswith(f"job.yaml, line {line}")
    assert words in first.text


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"fast"', "\u201cfast\u201d", "U+201C"),
        ("-9", "\u22129", "U+2212 (minus sign)"),
        ("-9", "-9\xa0", "U+00A0"),
        (": -9", "\uff1a-9", "U+FF1A"),
        ("gravity", "gravity\u200b", "U+200B"),
    ],
)
def test_what_kwargs_would_take_for_text_gets_a_note(load, caplog, old, new, words):
    load(CLEAN.replace(old, new))
    (note,) = caplog.messages
    assert "job.yaml, line 8" in note
    assert words in note


def test_an_override_is_checked_too(load, caplog):
    load(CLEAN, "environment.kwargs.gravity=\u22123")
    assert "U+2212" in caplog.text
    for override in ("environment.kwargs.a=caf\udce9", "environment.kwargs.caf\udce9=1"):
        with pytest.raises(InvalidSpec, match=r"caf\\udce9.*not UTF-8"):
            load(CLEAN, override)


def test_comments_quoted_text_and_ordinary_words_get_no_note(load, caplog):
    kwargs = (
        "{a: caf\xe9, b: it\u2019s, c: '\u5831\u916c\uff1a\xa0\u201c\U0001f600', d: \"\xa0\"}  # \u201cso\u201d\xa0"
    )
    job = load(CLEAN.replace('{mode: "fast", gravity: -9}', kwargs))
    assert job.spec.environment.kwargs["d"] == "\xa0"
    assert not caplog.messages
