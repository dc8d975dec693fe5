"""`kuberl ui` in a browser, on runs of this machine."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from benchmarks.common import KUBERL
from kuberl_api.kubectl_yaml import write_document
from tests.browser import beside, browsing, look_at, points_drawn, serving
from tests.experiments import experiment_manifest
from tests.isolation import isolated, kuberl
from tests.jobs import TOYS, job_file, small, train_serially

pytestmark = pytest.mark.usefixtures("needs_chromium")
QUICK = {"rollout": {"replicas": 0, "envsPerWorker": 4}, "algorithm": small("ppo")}
MARKUP = "<b>bold</b>"


@contextmanager
def page_of(directory):
    with serving(isolated(), ".", cwd=directory) as (server, address), browsing(beside(server)) as page:
        page.goto(address)
        yield page, server


def test_a_run_appears_in_an_empty_table_and_its_curve_grows_while_it_trains(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    file = job_file(tmp_path, **QUICK, stop={"envSteps": 10**9})
    with page_of(runs) as (page, server):
        expect(page.locator("#runs")).to_contain_text("There is no run")
        look_at(page, "table-empty")
        with subprocess.Popen(isolated(KUBERL, "run", file, "--serial", "--output", runs / "live")) as run:
            try:
                page.get_by_role("link", name="live").click()
                expect(page.locator("h1")).to_contain_text("Running")
                (first,) = points_drawn(page)
                page.locator("#spec summary").click()
                page.wait_for_function(
                    "n => document.getElementById('charts').children[0].data[0].x.length > n", arg=first
                )
                expect(page.locator("#spec pre")).to_be_visible()
                look_at(page, "run-live")
            finally:
                run.terminate()
        expect(page.locator("h1")).to_contain_text("Suspended")
        expect(page.locator("#devices")).to_contain_text("cpu")
        shutil.rmtree(runs / "live")
        expect(page.locator("#stale")).to_contain_text("It may have been deleted")
        assert page.reload().status == 404
        look_at(page, "missing")
        page.get_by_role("link", name="Go to the table").click()
        page.wait_for_load_state()  # the script that reports a stopped server must have come from it
        server.terminate()
        expect(page.locator("#stale")).to_contain_text("kuberl ui has stopped")


def test_runs_are_filtered_sorted_and_overlaid_and_users_text_stays_text(tmp_path):
    for pay, seed in [(1, 0), (1, 1), (5, 0)]:
        environment = {"factory": "measured:Counts", "kwargs": {"pay": pay}}
        train_serially(tmp_path / f"pay-{pay}-{seed}", **QUICK, environment=environment, seed=seed)
    train_serially(tmp_path / "<img src=x onerror=alert(3)>", **QUICK, environment={"factory": "broken:with_markup"})
    blind = {"vectorFactory": "broken:Signs", "kwargs": {"fault": "constant"}}
    train_serially(tmp_path / "blind", **QUICK, environment=blind, stop={"envSteps": 2048})
    marked = {"vectorFactory": "broken:Signs", "kwargs": {"fault": MARKUP}}
    train_serially(tmp_path / "marked", **QUICK, environment=marked, stop={"envSteps": 2048})
    with page_of(tmp_path) as (page, _):
        home, names = page.url, page.locator("tbody .name a")
        assert "token" not in home
        expect(page.locator("tr", has_text="blind")).to_contain_text("ConstantObservations")
        look_at(page, "table")
        page.get_by_label("Environment").select_option("measured:Counts")
        page.get_by_role("button", name="Filter").click()
        page.get_by_role("link", name="Return").click()
        page.get_by_role("link", name="Return").click()
        expect(names).to_have_text([re.compile(each) for each in ("pay-5", "pay-1", "pay-1")])
        for box in page.locator("tbody input").all():
            box.check()
        page.get_by_role("button", name="Compare").click()
        expect(page.locator("#groups th").last).to_have_text("environment.kwargs.pay")
        assert len(points_drawn(page)) == 4  # a line, and a line with the two edges of its band
        look_at(page, "compare")
        page.locator("#picker summary").click()
        page.get_by_label("policyLoss").check()
        page.get_by_role("button", name="Show").click()
        expect(page.locator("#charts .gtitle")).to_have_text(["Mean training return", "policyLoss"])

        page.goto(f"{home}compare?id=blind&id=marked")
        expect(page.locator("#charts .legendtext").last).to_have_text(f"fault={MARKUP}")
        page.goto(f"{home}run?id=blind")
        expect(page.locator(".diagnostic")).to_contain_text("one and the same observation")
        look_at(page, "run-diagnosed")
        page.goto(home)
        page.get_by_role("link", name="<img src=x").click()
        expect(page.locator("#failure")).to_contain_text(r"<script>alert(1)</script> <img src=x onerror=alert(2)> \x1b")
        expect(page.locator("#failure pre")).to_contain_text("in with_markup")
        assert page.locator("main img").count() == 0
        look_at(page, "run-failed")
        page.context.clear_cookies()
        assert page.reload().status == 403


def test_an_experiments_trials_lead_to_their_runs(tmp_path):
    shutil.copy(TOYS / "tuning.py", tmp_path)
    job = QUICK | {"environment": {"factory": "tuning:Pays"}, "evaluation": None}
    search = {"parameters": [{"path": "environment.kwargs.pay", "choices": [1, 3]}], "search": {"grid": {}}}
    manifest = experiment_manifest(job, **search, objective={"metric": "meanReturn"})
    (file := tmp_path / "tune.yaml").write_text(write_document(manifest))
    assert kuberl("run", file, "--output", tmp_path / "runs" / "tune").returncode == 0
    with page_of(tmp_path / "runs") as (page, _):
        expect(page.locator("tbody .name a")).to_have_text(["tune"])
        page.get_by_role("link", name="tune").click()
        expect(page.locator("#trials tbody td:nth-child(2)")).to_have_text(["2", "1"])
        assert points_drawn(page) == [2]
        look_at(page, "experiment")
        page.get_by_role("link", name="tune-2").click()
        expect(page.locator("h1")).to_have_text("tune-2 Succeeded")
