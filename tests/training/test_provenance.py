"""A run keeps the code that it ran, and every reader says when code differs."""

import json
import sys
from base64 import b64decode
from shutil import rmtree

import pytest
from click.testing import CliRunner

from kuberl.cli import main
from kuberl.cluster.bundle import gather
from kuberl_trainer.inference.evaluate import prepare
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.local.train import train
from tests.jobs import job, small

SHOP = """
from pathlib import Path

import gymnasium
import numpy as np

import prices
from tariffs import rules


class Shop(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, tips="none"):
        here = Path(__file__).parent
        self.reward = prices.PRICE + rules.TARIFF + int((here / "bonus.txt").read_text())

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.reward, True, False, {}
"""
FILES = {
    "shop.py": SHOP,
    "prices.py": "PRICE = 1",
    "tariffs/__init__.py": "",
    "tariffs/rules.py": "TARIFF = 0",
    "tariffs/table.csv": "0",
    "bonus.txt": "0",
    "tips.txt": "0",
    "unused.py": "",
}


class Project:
    def __init__(self, root):
        self.root, self.runs, self._path = root / "source", root / "runs", list(sys.path)
        for name, text in FILES.items():
            self.write(name, text)

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def forget_imports(self):
        """As a new process would."""
        sys.path[:] = self._path
        for name in ("shop", "prices", "tariffs", "tariffs.rules"):
            sys.modules.pop(name, None)

    def job(self, steps=128, **spec):
        environment = {"factory": "shop:Shop", "kwargs": {"tips": "tips.txt"}}
        return job(environment=environment, algorithm=small("ppo"), stop={"envSteps": steps}, **spec)

    def train(self, name, **spec):
        self.forget_imports()
        report = train(self.job(**spec), self.runs / name, str(self.root), serial=True)
        assert report.phase == "Succeeded", report.message
        return report

    def kuberl(self, *arguments):
        self.forget_imports()
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return result

    def json(self, *arguments):
        return json.loads(self.kuberl(*arguments, "--json").stdout)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # a cached module outlives an edit in the same second
    project = Project(tmp_path)
    yield project
    project.forget_imports()


def test_a_run_keeps_and_digests_all_that_submit_would_ship(project):
    project.train("a")
    shipped = {str(file) for file in gather(project.job().spec, project.root).files}
    digests = json.loads((project.runs / "a/run.json").read_text())["codeDigests"]
    assert set(digests) == shipped | {"bonus.txt", "tips.txt"} == set(FILES) - {"unused.py"}
    assert all((project.runs / "a/code" / name).read_text() == FILES[name] for name in digests)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("prices.py", "PRICE = 30"),
        ("tariffs/rules.py", "TARIFF = 30"),
        ("tariffs/table.csv", "30"),
        ("tariffs/added.csv", "30"),
        ("bonus.txt", "30"),
        ("tips.txt", "30"),
    ],
)
def test_compare_never_pools_seeds_that_ran_different_code(project, name, text):
    project.train("a", seed=0)
    project.write("unused.py", "EDITED = True")
    project.train("b", seed=1)
    project.write(name, text)
    project.train("c", seed=2)
    compared = project.json("compare", project.runs)
    assert sorted(group["seeds"] for group in compared["groups"]) == [1, 2]
    (note,) = compared["notes"]
    assert f"{project.runs / 'c'} ran different code from {project.runs / 'a'} and 1 more, in {name}." in note


def test_plot_says_when_code_differs(project):
    project.train("a", seed=0)
    project.write("prices.py", "PRICE = 30")
    project.train("b", seed=1)
    assert "in prices.py" in project.kuberl("plot", project.runs, "-o", project.root / "a.svg").stderr
    assert "2 seeds" not in (project.root / "a.svg").read_text()


def test_evaluate_says_when_code_differs_and_can_use_the_kept_copy(project, caplog):
    project.train("a")
    run = project.runs / "a"
    project.write("prices.py", "PRICE = 30")
    edited = project.json("evaluate", run)
    assert f"prices.py changed since this run was trained. To use the code that it ran, add --code {run}" in caplog.text
    assert (edited["meanReturn"], edited["changedFiles"]) == (30, ["prices.py"])
    kept = project.json("evaluate", run, "--code", run / "code")
    assert (kept["meanReturn"], kept["changedFiles"]) == (1, [])
    rmtree(project.root)
    assert project.json("evaluate", run)["meanReturn"] == 1


def test_a_resume_says_when_code_differs_and_keeps_both_versions(project):
    project.train("a", seed=0)
    project.train("b", seed=1)
    assert project.train("b", seed=1, steps=256).notices == []
    project.write("prices.py", "PRICE = 30")
    notices = project.train("b", seed=1, steps=384).notices
    assert [(each.reason, "prices.py changed" in each.message) for each in notices] == [("CodeChanged", True)]
    copies = sorted(project.runs.glob("b/code*/prices.py"))
    assert {copy.parent.name: copy.read_text() for copy in copies} == {"code": "PRICE = 1", "code-3": "PRICE = 30"}
    assert (
        f"{project.runs / 'b'} was resumed after prices.py changed." in project.json("compare", project.runs)["notes"]
    )
    rmtree(project.root)
    assert project.json("evaluate", project.runs / "b")["meanReturn"] == 30
    assert project.json("evaluate", project.runs / "b", "--checkpoint=1-1")["meanReturn"] == 1


def test_a_run_that_starts_from_another_says_when_code_differs(project):
    project.train("a")
    project.write("prices.py", "PRICE = 30")
    report = project.train("b", steps=256, checkpoint={"resumeFrom": {"path": str(project.runs / "a")}})
    assert [(each.reason, "prices.py changed" in each.message) for each in report.notices] == [("CodeChanged", True)]


def test_an_edit_that_trained_nothing_leaves_the_run_as_it_was(project):
    project.train("a", seed=0)
    project.train("b", seed=1)
    project.write("prices.py", "PRICE = 30")
    project.train("b", seed=1)  # it has already ended
    compared = project.json("compare", project.runs)
    assert ([group["seeds"] for group in compared["groups"]], compared["notes"]) == ([2], [])


def test_what_an_environment_writes_is_not_taken_for_code(project):
    logs = "\nwith open(Path(__file__).parent / 'tips.txt', 'a') as file:\n    file.write('more')\n"
    project.write("shop.py", SHOP + logs)
    project.train("a", seed=0)
    project.train("b", seed=1)
    assert [group["seeds"] for group in project.json("compare", project.runs)["groups"]] == [2]


def test_a_process_that_holds_an_old_import_says_so(project, caplog):
    project.train("a")
    project.write("prices.py", "PRICE = 30")
    assert train(project.job(), project.runs / "b", str(project.root), serial=True).mean_return == 1
    assert "already imported another version of prices.py" in caplog.text


def test_a_config_map_has_the_digests_of_the_files_that_it_was_made_from(project, tmp_path):
    from kuberl_api.code_digests import read_local_code, read_stored_code

    spec, mounted = project.job().spec, tmp_path / "mounted"
    mounted.mkdir()
    for name, data in gather(spec, project.root, ["bonus.txt", "tips.txt"]).binary_data().items():
        (mounted / name).write_bytes(b64decode(data))
    assert read_stored_code(mounted).digests == read_local_code(spec, project.root).digests != {}


def test_a_file_beyond_the_limit_is_named_and_still_compared(project, monkeypatch):
    monkeypatch.setattr("kuberl_api.code_digests.MOST_KEPT_BYTES", 10_000)
    project.write("tariffs/table.csv", "0" * 10_000)
    (notice,) = project.train("a", seed=0).notices
    assert (notice.reason, "no copy of tariffs/table.csv" in notice.message) == ("CodeNotKept", True)
    project.write("tariffs/table.csv", "1" * 10_000)
    project.train("b", seed=1)
    assert len(project.json("compare", project.runs)["groups"]) == 2


def seeds_by_group(project, *options):
    return sorted(group["seeds"] for group in project.json("compare", project.runs, *options)["groups"])


def test_printing_does_not_turn_off_the_tracking_of_data(project):
    project.write("prices.py", "import sys\nPRICE = 1\nsys.stderr.write('')")
    project.train("a", seed=0)
    project.write("tips.txt", "30")
    project.train("b", seed=1)
    assert seeds_by_group(project) == [1, 1]


def test_code_that_writes_files_keeps_its_modules_and_names_what_is_not_tracked(project, caplog):
    project.write("shop.py", SHOP + "\n(Path(__file__).parent / 'lib').mkdir(exist_ok=True)\n")
    project.write("lib/helper.py", "")
    project.train("a")
    assert (project.runs / "a/code/lib/helper.py").exists()
    assert "does not track changes to bonus.txt and tips.txt" in caplog.text


def test_a_file_in_nested_kwargs_is_tracked(project):
    from kuberl_api.code_digests import read_local_code

    spec = job(environment={"factory": "shop:Shop", "kwargs": {"tips": {"files": ["tips.txt"]}}}).spec
    assert "tips.txt" in read_local_code(spec, project.root).digests


def test_a_file_that_only_one_run_has_is_a_difference(project):
    (project.root / "tips.txt").unlink()
    project.train("a", seed=0)
    project.write("tips.txt", "30")
    project.train("b", seed=1)
    assert seeds_by_group(project) == [1, 1]
    assert project.json("evaluate", project.runs / "a")["changedFiles"] == ["tips.txt"]


def test_the_kept_copy_does_not_hide_changed_data_in_the_working_directory(project, monkeypatch, caplog):
    project.train("a")
    project.write("tips.txt", "30")
    monkeypatch.chdir(project.root)
    assert project.json("evaluate", project.runs / "a", "--code", project.runs / "a/code")["changedFiles"] == [
        "tips.txt"
    ]
    assert "the working directory has another version of tips.txt" in caplog.text
    assert "add `--code .`" in caplog.text


def test_a_new_data_file_that_is_not_beside_the_kept_copy_gets_a_note(project, monkeypatch, caplog):
    project.train("a")
    project.write("new.txt", "30")
    monkeypatch.chdir(project.root)
    for code, notes in ((project.root, 0), (project.runs / "a/code", 1)):
        prepare(open_policy(project.runs / "a", None, str(code)), overrides=["environment.kwargs.data=new.txt"])
        assert caplog.text.count("new.txt is not in") == notes


def test_a_fine_tuned_run_or_another_episode_cap_is_not_one_more_seed(project):
    project.train("a", seed=0, evaluation={"episodes": 1})
    project.train("b", seed=1, evaluation={"episodes": 2})
    project.train("c", seed=2, evaluation={"episodes": 1, "maxEpisodeSteps": 3})
    project.train("d", seed=3, checkpoint={"resumeFrom": {"path": str(project.runs / "a"), "weightsOnly": True}})
    assert seeds_by_group(project) == [1, 1, 2]


def test_compare_says_when_an_evaluation_was_cut_off(project):
    project.write("shop.py", SHOP.replace("self.reward, True", "self.reward, False"))
    project.train("a", evaluation={"episodes": 2, "maxEpisodeSteps": 3})
    (note,) = project.json("compare", project.runs, "--metric=evaluationReturn")["notes"]
    assert "2 of its last evaluation's episodes were cut off" in note
