"""What `kuberl ui` refuses to serve, and how it reads a long curve."""

import json
import re

import pytest

from kuberl.results.runs import read_run
from kuberl.ui.server import make_app
from kuberl.ui.stored import StoredSource
from kuberl_api.kubectl_yaml import write_document
from tests.jobs import manifest


def write_run(directory, segments=((1, range(3)),)):
    (directory / "metrics").mkdir(parents=True)
    (directory / "job.yaml").write_text(write_document(manifest()))
    (directory / "run.json").write_text(json.dumps({"attempt": segments[-1][0]}))
    for number, (attempt, steps) in enumerate(segments, start=1):
        lines = ({"attempt": attempt, "envSteps": each, "meanReturn": attempt} for each in steps)
        (directory / "metrics" / f"{attempt}-{number}.jsonl").write_text(
            "".join(f"{json.dumps(each)}\n" for each in lines)
        )
    return directory


@pytest.fixture
def client(tmp_path):
    write_run(tmp_path / "given" / "mine")
    write_run(tmp_path / "other")
    return make_app([StoredSource(tmp_path / "given")], "secret").test_client()


@pytest.mark.parametrize(
    "path", ["/", "/run", "/plotly.js", "/static/page.js", "/absent", "/?token=wrong", "/?token=é"]
)
def test_nothing_is_served_without_the_token(client, path):
    assert client.get(path).status_code == 403


@pytest.mark.parametrize(("host", "code"), [("localhost:9", 302), ("127.0.0.1", 302), ("localhost.example:80", 400)])
def test_only_loopback_names_are_served(client, host, code):
    assert client.get("/?token=secret", headers={"Host": host}).status_code == code


def test_only_the_given_runs_are_served_and_only_to_read(client, tmp_path):
    assert client.get("/?sort=name&token=secret").location == "/?sort=name"
    (logs := tmp_path / "given" / "mine" / "logs").mkdir()
    (logs / "1-driver.log").write_text("its own line")
    (tmp_path / "private").write_text("a private line")
    (logs / "2-driver.log").symlink_to(tmp_path / "private")
    page = client.get("/run", query_string={"id": logs.parent}).text
    assert ("its own line" in page, "a private line" in page) == (True, False)
    for view in ("/run", "/compare", "/experiment"):
        for id in (tmp_path / "other", tmp_path / "given" / "mine" / ".." / ".." / "other", ""):
            assert client.get(view, query_string={"id": id}).status_code == 404
    assert client.post("/").status_code == 405


@pytest.mark.parametrize("path", ["/?sort=size", "/?gpus=many", "/?progress=nan", "/compare"])
def test_a_bad_address_is_refused_with_its_cause(client, path):
    response = client.get(f"{path}{'&' if '?' in path else '?'}token=secret", follow_redirects=True)
    assert (response.status_code, "must be" in response.text or "Tick them" in response.text) == (400, True)


@pytest.mark.parametrize("name", ["job.yaml", "run.json", "result.json", "metrics/1-1.jsonl"])
@pytest.mark.parametrize(
    "content", [b"", b"\xff[", b"[1]", b'{"phase": "Failed", "attempt": 1, "envSteps": "x", "spec": 3}']
)
def test_a_damaged_run_is_still_listed_and_shown(client, tmp_path, name, content):
    (run := tmp_path / "given" / "mine").joinpath(name).write_bytes(content)
    assert ">mine</a>" in client.get("/?token=secret", follow_redirects=True).text
    assert client.get("/run", query_string={"id": run}).status_code == 200


def test_a_sampled_curve_keeps_its_ends_and_drops_what_a_restart_lost(tmp_path):
    first = [(1, range(start, start + 200)) for start in range(0, 2000, 200)]
    points = read_run(write_run(tmp_path, [*first, (2, range(1500, 1700))]), None, print, sample_size=110).points(
        "meanReturn"
    )
    assert len(points) == 7 * 11 + 6 + 11  # ten lines of each file and its last, up to step 1,500
    assert (points[0], points[-1], sorted(points)) == ((0, 1), (1699, 2), points)


def test_backticks_in_a_message_show_as_code_and_its_text_stays_text(client, tmp_path):
    result = {"phase": "Failed", "reason": "Broken", "message": "Try `<b>this</b>` next.", "attempt": 1}
    (tmp_path / "given" / "mine" / "result.json").write_text(json.dumps(result))
    table = client.get("/?token=secret", follow_redirects=True).text
    assert "Try <code>&lt;b&gt;this&lt;/b&gt;</code> next." in client.get(re.search(r'"(/run\?[^"]+)', table)[1]).text
