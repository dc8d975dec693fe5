"""Whole runs of games: several policies, players, self-play, and the commands that use what they store."""

import json
import shutil
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

import kuberl
from kuberl.cli import main
from kuberl_api.errors import InvalidSpec
from kuberl_api.plan import make_plan
from kuberl_api.progress_text import progress_line
from kuberl_trainer.driver.metrics import RunMetrics
from kuberl_trainer.driver.server import driver_pages
from kuberl_trainer.inference.evaluate import prepare
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.local.doctor import examine_job
from kuberl_trainer.local.train import train
from tests.game_jobs import GAME_JOBS, HOST_AND_GUESTS, NIM, VISITORS
from tests.jobs import TOYS, curve_of, job, latest_metrics, result_of, score, small, train_serially

PPO = {"ppo": {"batchSize": 512, "minibatchSize": 128, "epochs": 4, "learningRate": 3e-3, "entropyCoefficient": 0.02}}
ALONE = {"replicas": 0, "envsPerWorker": 64}
SIGNALS = {"factory": "games:Signals", "kwargs": {"unequal": True}}
LONG_AND_SHORT = [
    {"name": "long", "agents": ["agent_0"]},
    {"name": "short", "agents": ["agent_1"], "model": {"hidden": [16]}},
]
ENCODER = """
from torch import nn

def make(observation_space):
    return nn.Sequential(nn.Linear(1, 8), nn.Tanh())
"""
TUG = {"factory": "games:TugOfWar"}
PERFECT = {"factory": "games:PerfectNim"}


def command(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def trained(directory, **spec):
    """Return the run's directory and its last status."""
    statuses = []
    report = train(job(**spec), directory, str(TOYS), serial=True, publish=statuses.append)
    assert report.phase == "Succeeded", report
    return directory, statuses[-1]


def samples(status, name):
    families = text_string_to_metric_families(driver_pages(lambda: status)["/metrics"]()[1].decode())
    return {
        each.labels.get("policy"): each.value for family in families for each in family.samples if each.name == name
    }


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    return trained(
        tmp_path_factory.mktemp("nim"),
        environment=NIM,
        algorithm=PPO,
        rollout=ALONE,
        selfPlay={"snapshotEveryEnvSteps": 2048, "poolSize": 4},
        evaluation={"everyEnvSteps": 8192, "episodes": 60, "opponents": [{"random": {}}, PERFECT]},
        checkpoint={"keepEveryEnvSteps": 512 * 3},
        stop={"envSteps": 16384},
    )


@pytest.fixture(scope="module")
def signals(tmp_path_factory):
    """It reports at least at each evaluation. By the clock, a quick machine's last report would cover the whole run."""
    with mock.patch.object(RunMetrics, "report_due", True):
        return trained(
            tmp_path_factory.mktemp("signals"),
            environment=SIGNALS,
            algorithm={"ppo": PPO["ppo"] | {"batchSize": 256, "gamma": 0}},
            rollout={"replicas": 2, "envsPerWorker": 16},
            policies=LONG_AND_SHORT,
            evaluation={"everyEnvSteps": 1024},
            stop={"envSteps": 8192},
        )


def test_self_play_solves_nim_and_its_rating_rises(nim):
    directory, status = nim
    policy = kuberl.load_policy(directory, "latest")
    moves = {pile: policy.act({"pile": pile, "action_mask": np.arange(3) < pile}) for pile in range(1, 12) if pile % 4}
    assert moves == {pile: pile % 4 - 1 for pile in moves}
    (own,) = result_of(directory)["policies"]
    assert own["name"] == "default"
    assert own["rating"] > 1150
    assert samples(status, "kuberl_rating") == {None: own["rating"]}
    assert latest_metrics(directory)["rating"] == pytest.approx(own["rating"], abs=0.1)
    assert f"rating {own['rating']:.0f}" in progress_line(status.report, 1, 0)


def test_evaluations_are_against_each_opponent_from_both_seats(nim):
    directory, status = nim
    result = result_of(directory)["evaluation"]
    against_random, against_perfect = result["opponents"]
    assert (result["episodes"], against_random["name"], against_perfect["name"]) == (120, "random", "games:PerfectNim")
    assert against_random["winRate"] > 0.85
    assert against_perfect["winRate"] == against_perfect["lossRate"] == 0.5  # the same piles, from either seat
    assert result["meanReturn"] == pytest.approx(result["winRate"] - result["lossRate"])
    assert latest_metrics(directory)["evaluationWinRate"] == result["winRate"]
    assert samples(status, "kuberl_evaluation_win_ratio") == {None: result["winRate"]}


def test_evaluate_plays_a_random_player_a_bot_or_another_run(nim, tmp_path):
    directory, _ = nim
    weak, _ = trained(tmp_path / "weak", environment=NIM, algorithm=PPO, rollout=ALONE, stop={"updates": 1})
    options = ("--json", "--episodes", 100, "--checkpoint", "latest")
    assert command("evaluate", directory, "--opponent", "games:PerfectNim", *options)["winRate"] == 0.5
    strong = command("evaluate", directory, "--opponent", weak, *options)
    assert strong["winRate"] > 0.6
    assert (strong["drawRate"], strong["winRate"] + strong["lossRate"]) == (0, pytest.approx(1))
    assert command("evaluate", weak, "--opponent", directory, *options)["lossRate"] == strong["winRate"]
    assert "Against random, it won" in command("evaluate", directory, "--opponent", "random")
    assert "is not `random`" in command("evaluate", directory, "--opponent", tmp_path / "absent", code=2)


def test_a_video_shows_a_game_to_its_last_position(nim, tmp_path):
    import av

    command("evaluate", nim[0], "--video", tmp_path / "game.gif", "--episodes", 2)
    with av.open(tmp_path / "game.gif") as video:
        shades = [int(frame.to_ndarray(format="rgb24").mean()) for frame in video.decode()]
    assert shades == sorted(shades, reverse=True)
    assert (shades[0] > 70, shades[-1]) == (True, 0)


def test_a_loaded_policy_samples_only_if_asked(nim):
    policy, obs = kuberl.load_policy(nim[0], "milestones/1-1"), {"pile": 8, "action_mask": np.array([1, 1, 0])}
    assert len({int(policy.act(obs)) for _ in range(50)}) == 1
    assert {int(policy.act(obs, explore=True)) for _ in range(200)} == {0, 1}


def test_each_policy_learns_its_own_task_and_is_reported(signals):
    directory, status = signals
    assert [score(open_policy(directory, "latest", policy=name), 20, 0).mean_return for name in ("long", "short")] == [
        6,
        2,
    ]
    result, line = result_of(directory), latest_metrics(directory)
    returns = {each["name"]: each["meanReturn"] for each in result["policies"]}
    assert result["meanReturn"] == returns["long"] == line["policy/long/meanReturn"] > 5
    assert 1.2 < returns["short"] == line["policy/short/meanReturn"] <= 2
    assert line["entropy"] == line["policy/long/entropy"] != line["policy/short/entropy"]
    assert samples(status, "kuberl_episode_return") == returns
    assert samples(status, "kuberl_entropy").keys() == {"long", "short"}
    assert samples(status, "kuberl_learner_waiting_ratio").keys() == {None}
    assert "return long " in progress_line(status.report, 1, 2)


def test_plot_and_compare_show_the_scores_that_mean_something(nim, signals, tmp_path):
    def shown(directory):
        return [each["metric"] for each in command("compare", directory, "--json")["metrics"]]

    assert shown(nim[0]) == ["evaluationReturn", "rating"]
    assert shown(signals[0]) == ["policy/long/meanReturn", "policy/short/meanReturn"]
    command("plot", nim[0], signals[0], "--output", tmp_path / "curves.svg")


@pytest.mark.parametrize("name", ["host", "guests"])
def test_each_policy_exports_alone_and_acts_as_in_evaluation(name, tmp_path, monkeypatch):
    import games

    directory, _ = trained(tmp_path / "run", **GAME_JOBS["mappo"])
    command("export", directory, "--policy", name, "--output", tmp_path / "policy.onnx")
    exported, steps = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), []
    agent, real_step, real_show = {"host": "host", "guests": "guest_0"}[name], games.Visitors.step, games.Visitors._show

    def show(self, leaving):
        self.shown = real_show(self, leaving)
        return self.shown

    def step(self, actions):
        steps.extend([(self.shown[agent], actions[agent])] if agent in actions else [])
        return real_step(self, actions)

    monkeypatch.setattr(games.Visitors, "_show", show)
    monkeypatch.setattr(games.Visitors, "step", step)
    score(open_policy(directory), 1, 0)
    assert steps
    assert [each.name for each in exported.get_inputs()] == ["obs", *["state", "first"] * (name == "guests")]
    memory = {"state": np.zeros((1, 16), "f"), "first": np.array([True])} if name == "guests" else {}
    for obs, action in steps:
        outputs = exported.run(None, {"obs": obs[None], **memory})
        memory = memory and {"state": outputs[1], "first": np.array([False])}
        np.testing.assert_allclose(outputs[0][0], action, atol=1e-4)
    assert "Choose from: host, guests" in command(
        "export", directory, "--policy", "x", "-o", tmp_path / "x.pt2", code=2
    )


@pytest.mark.parametrize("name", GAME_JOBS)
def test_a_resumed_run_starts_from_everything_that_it_stored(name, tmp_path, monkeypatch):
    from kuberl_trainer.algorithms.state import read_state
    from kuberl_trainer.common.messages import with_shards
    from kuberl_trainer.learner.learner import Learner

    spec = GAME_JOBS[name] | {"evaluation": {"episodes": 4}}
    first = train_serially(tmp_path, **spec, stop={"envSteps": 1024})
    assert first.phase == "Succeeded", first
    stored, begin, loaded = open_policy(tmp_path, "latest").checkpoint.state, Learner._begin, {}

    def spy(self, group):
        loaded.update(with_shards(read_state(group), [group.shard()]))
        begin(self, group)

    monkeypatch.setattr(Learner, "_begin", spy)
    second = train_serially(
        tmp_path, **spec | {"rollout": {"replicas": 2, "envsPerWorker": 8}}, stop={"envSteps": 2048}
    )
    assert (second.phase, second.resumed_from) == ("Succeeded", first.checkpoint), second
    assert loaded.keys() == stored.keys()
    assert [key for key in stored if not np.array_equal(stored[key], loaded[key])] == []
    assert sum(key.endswith("/record") for key in stored) == (3 if "selfPlay" in spec else 0)
    assert [each.name for each in second.policies] == [each.name for each in first.policies]


@pytest.mark.parametrize("name", ["mappo", "dqn in self-play"])
def test_a_seeded_serial_run_gives_the_same_weights_twice(name, tmp_path):
    for each in "ab":
        train_serially(tmp_path / each, **GAME_JOBS[name], stop={"updates": 30})
    first, second = (open_policy(tmp_path / each).all_policies.state for each in "ab")
    assert all(np.array_equal(first[key], second[key]) for key in first)


def test_a_stored_player_is_copied_so_its_run_may_be_deleted(nim, tmp_path):
    source = shutil.copytree(nim[0], tmp_path / "source")
    champion = {"run": {"path": str(source), "checkpoint": "latest"}}
    policies = [{"name": "champion", "agents": ["a"], "fixed": champion}, {"name": "novice", "agents": ["b"]}]
    spec = {"environment": NIM, "algorithm": PPO, "policies": policies, "rollout": ALONE | {"replicas": 1}}
    _, status = trained(tmp_path / "run", **spec, stop={"envSteps": 512})
    assert status.report.policies[0].mean_return > 0.8
    assert status.report.mean_return == status.report.policies[1].mean_return < -0.8
    shutil.rmtree(source)
    trained(tmp_path / "run", **spec, stop={"envSteps": 1024})
    assert command("evaluate", tmp_path / "run", "--json")["meanReturn"] < 0
    with pytest.raises(InvalidSpec, match=r"spec\.policies\[0\]\.fixed\.run: .* has no job\.yaml"):
        train_serially(tmp_path / "other", **spec)


@pytest.mark.parametrize("weights_only", [False, True])
def test_a_new_run_starts_from_every_policy_of_another(signals, tmp_path, weights_only):
    spec = {"environment": SIGNALS, "algorithm": small("ppo", learningRate=1e-9), "policies": LONG_AND_SHORT}
    spec |= {"checkpoint": {"resumeFrom": {"path": str(signals[0]), "weightsOnly": weights_only}}}
    directory, _ = trained(tmp_path / "run", **spec, stop={"envSteps": 256 if weights_only else 9000})
    assert score(open_policy(directory, policy="short"), 20, 0).mean_return == 2
    with pytest.raises(InvalidSpec, match="trains long, brief, but"):
        train_serially(
            tmp_path / "other", **spec | {"policies": [LONG_AND_SHORT[0], LONG_AND_SHORT[1] | {"name": "brief"}]}
        )
    wider = [LONG_AND_SHORT[0], LONG_AND_SHORT[1] | {"model": {"hidden": [32]}}]
    with pytest.raises(InvalidSpec, match=r"the model\.hidden of short differs"):
        train_serially(tmp_path / "other", **spec | {"policies": wider})


def test_one_policy_of_a_run_can_be_frozen_while_another_is_fine_tuned(signals, tmp_path):
    source = {"path": str(signals[0])}
    spec = {"environment": SIGNALS, "algorithm": small("ppo", learningRate=1e-9)}
    spec |= {"policies": [LONG_AND_SHORT[0] | {"fixed": {"run": source}}, LONG_AND_SHORT[1]]}
    directory, status = trained(tmp_path / "run", **spec, checkpoint={"resumeFrom": source | {"weightsOnly": True}})
    assert (status.report.policies[0].mean_return, score(open_policy(directory), 20, 0).mean_return) == (6, 2)
    with pytest.raises(InvalidSpec, match=r"trains short, but .* set weightsOnly"):
        train_serially(tmp_path / "other", **spec, checkpoint={"resumeFrom": source})


def test_a_self_play_run_can_go_on_against_a_fixed_player(nim, tmp_path):
    policies = [{"name": "mine", "agents": ["a"]}, {"name": "bot", "agents": ["b"], "fixed": PERFECT}]
    source = {"resumeFrom": {"path": str(nim[0])}}
    spec = {"environment": NIM, "algorithm": PPO, "rollout": ALONE, "policies": policies, "checkpoint": source}
    _, status = trained(tmp_path, **spec, stop={"envSteps": 17000})
    assert status.report.mean_return > 0.2  # six piles in seven are won for the first player


@pytest.mark.parametrize("game", [NIM, TUG])
def test_one_policy_on_both_sides_is_told_that_its_return_says_nothing(tmp_path, game):
    report = train_serially(tmp_path, environment=game, algorithm=small("ppo"))
    assert (report.policies, [each.reason for each in report.notices]) == (None, ["ZeroSumReturns"])
    assert not any(key.startswith("policy/") for line in curve_of(tmp_path) for key in line)


def test_a_shared_policy_that_was_trained_without_opponents_can_be_given_one(tmp_path):
    train_serially(tmp_path, environment=VISITORS, algorithm=small("ppo"))
    assert open_policy(tmp_path).spaces.policies is None
    assert command("evaluate", tmp_path, "--opponent", "random", "--episodes", 4, "--json")["episodes"] == 6


def test_teams_share_one_policy_in_self_play(tmp_path):
    teams = {"teams": [["host"], ["guest_*"]]}
    report = train_serially(tmp_path, environment=VISITORS, algorithm=small("ppo"), selfPlay=teams, evaluation={})
    assert (report.phase, report.evaluation.episodes) == ("Succeeded", 10)


def test_a_game_that_is_not_zero_sum_gets_no_such_warning(tmp_path):
    assert not train_serially(tmp_path, environment={"factory": "games:Signals"}, algorithm=small("ppo")).notices


def test_an_opponent_replaces_only_the_other_teams(tmp_path, caplog):
    puller = {"factory": "games:Always", "kwargs": {"action": 1}}
    policies = [{"name": "me", "agents": ["red_0"]}, {"name": "bots", "agents": ["red_1", "blue_*"], "fixed": puller}]
    evaluation = {"opponents": [{"factory": "games:Always"}], "teams": [["red_*"], ["blue_*"]]}
    spec = {"environment": TUG, "algorithm": small("ppo"), "policies": policies}
    assert train_serially(tmp_path / "a", **spec, evaluation=evaluation).evaluation.mean_return >= 1  # red_1 pulls

    train_serially(tmp_path / "b", **spec)
    options = ("evaluate", tmp_path / "b", "--opponent", "games:Always", "--json")
    alone = command(*options)["meanReturn"]
    assert "the sides are red_0 against red_1, blue_0, blue_1." in caplog.text
    assert command(*options, "--team", "red_0, red_1", "--team", "blue_*")["meanReturn"] == alone + 1
    assert "Give it twice or more" in command(*options[:-1], "--team", "red_*", code=2)


def test_self_play_says_when_it_takes_every_agent_for_a_side(tmp_path):
    (notice,) = train_serially(tmp_path, environment=TUG, algorithm=small("ppo"), selfPlay={}).notices
    assert "4 sides: red_0 against red_1 against blue_0 against blue_1" in notice.message


def test_two_runs_that_repeat_one_game_are_told_so(tmp_path, caplog):
    train_serially(tmp_path / "old", environment=TUG, algorithm=small("ppo"))
    against_old = {"opponents": [{"run": {"path": str(tmp_path / "old")}}]}
    train_serially(tmp_path / "new", environment=TUG, algorithm=small("ppo"), evaluation=against_old)
    assert all(each.run.explore for each in prepare(open_policy(tmp_path / "new"), explore=True).settings.opponents)
    score(open_policy(tmp_path / "new"), 20, 0, explore=True)
    assert "one game repeated" not in caplog.text
    score(open_policy(tmp_path / "new"), 20, 0)
    assert "one game repeated" in caplog.text


def test_a_stored_opponent_in_a_seat_that_it_never_had_is_reported(nim, tmp_path, caplog):
    train_serially(tmp_path, **bot(fixed=PERFECT), algorithm=small("ppo"))
    score(open_policy(nim[0]), 2, 0, opponents=[str(tmp_path)])
    assert "trained no policy for the agent b, so its policy me plays it" in caplog.text


def test_a_stored_player_whose_network_would_run_other_code_is_reported(tmp_path, monkeypatch, caplog):
    (module := tmp_path / "player_nets.py").write_text(ENCODER)
    monkeypatch.syspath_prepend(tmp_path)
    model, random = {"encoder": {"factory": "player_nets:make"}}, {"random": {}}
    spec = {"environment": {"factory": "games:Visitors"}, "algorithm": small("ppo")}
    train(job(**spec, model=model), tmp_path / "old", str(tmp_path), serial=True)
    spec["evaluation"] = {"opponents": [random, {"run": {"path": str(tmp_path / "old")}}], "episodes": 1}
    assert not train_serially(tmp_path / "same", **spec).notices
    module.write_text(ENCODER.replace("Tanh", "ReLU"))
    assert [each.reason for each in train_serially(tmp_path / "new", **spec).notices] == ["PlayerCodeChanged"]
    caplog.clear()
    score(open_policy(tmp_path / "same"), 1, 0)
    assert "was trained with another version of player_nets.py" in caplog.text


def test_an_opponent_in_the_working_directory_is_not_silently_replaced_by_the_jobs(nim, tmp_path, monkeypatch):
    (tmp_path / "games.py").write_text("class PerfectNim: ...")
    monkeypatch.chdir(tmp_path)
    assert "finds the job's own module" in command("evaluate", nim[0], "--opponent", "games:PerfectNim", code=2)


def test_a_reward_for_an_agent_that_has_left_is_reported(tmp_path):
    report = train_serially(tmp_path, environment={"factory": "games:LateReward"}, algorithm=small("ppo"))
    assert [each.reason for each in report.notices] == ["RewardNotCredited"]


def test_a_single_agent_policy_can_be_evaluated_with_exploration(tmp_path):
    train_serially(tmp_path, algorithm=small("ppo"))
    greedy, sampled, again = (score(open_policy(tmp_path), 8, 0, explore=each) for each in (False, True, True))
    assert greedy != sampled == again
    assert "needs a multi-agent game" in command("evaluate", tmp_path, "--opponent", "random", code=1)


def bot(**player):
    return {
        "environment": NIM,
        "policies": [{"name": "me", "agents": ["a"]}, {"name": "it", "agents": ["b"], **player}],
    }


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        ({"policies": HOST_AND_GUESTS[:1]}, "InvalidSpec", "the agent guest_0 matches no policy"),
        (
            {"policies": [*HOST_AND_GUESTS, {"name": "x", "agents": ["*_1"]}]},
            "InvalidSpec",
            "guest_1 matches both guests and x",
        ),
        (
            {"policies": [{"name": "x", "agents": ["*", "gest"]}]},
            "InvalidSpec",
            "'gest' of x matches no agent. Choose from: host,",
        ),
        ({"selfPlay": {"teams": [["host"], ["guest_0"]]}}, "InvalidSpec", "the agent guest_1 matches no team"),
        ({"environment": SIGNALS, "selfPlay": {}}, "UnsupportedSpace", "Give each its own in spec.policies"),
        (
            {"environment": {"factory": "gymnasium:make", "kwargs": {"id": "CartPole-v1"}}, "selfPlay": {}},
            "InvalidSpec",
            "spec.selfPlay needs a multi-agent game",
        ),
        (
            {"environment": NIM | {"randomFirstEpisodeLength": True}},
            "InvalidSpec",
            "randomFirstEpisodeLength: it does not work",
        ),
        ({"environment": NIM | {"actionBounds": [0, 1]}}, "InvalidSpec", "no action has an infinite bound"),
        (bot(fixed={"random": {}}) | {"selfPlay": {}}, "InvalidSpec", "only a is trained"),
        (
            bot(fixed={"factory": "games:Always", "kwargs": {"action": 2}}),
            "PlayerError",
            "chose 2 for b, which is not an allowed",
        ),
        (bot(fixed={"factory": "builtins:slice"}), "PlayerError", "needs a method act(obs, info)"),
        (bot(fixed={"factory": "builtins:object"}), "PlayerError", "called as (observation_space, action_space"),
        ({"evaluation": {"opponents": [{"factory": "games:Alwys"}]}}, "PlayerError", "Did you mean Always?"),
        (
            {"evaluation": {"opponents": [{"factory": "games:Always", "kwargs": {"action": 3}}]}},
            "PlayerError",
            "not an allowed action",
        ),
        (
            {"evaluation": {"opponents": [{"random": {}}], "teams": [["host"], ["guest_0"]]}},
            "InvalidSpec",
            "evaluation.teams, or --team: the agent guest_1 matches no team",
        ),
    ],
)
def test_a_mistake_that_shows_only_in_the_game_is_named(tmp_path, spec, reason, words):
    spec = {"environment": VISITORS, "algorithm": small("ppo"), "rollout": {"replicas": 0}} | spec
    report = train_serially(tmp_path, **spec)
    assert (report.phase, report.reason) == ("Failed", reason), report
    assert words in report.message
    assert report.checkpoint is None
    (error,) = (each for each in examine_job(job(**spec).spec, str(TOYS)) if each.verdict == "error")
    assert words in error.text


def test_a_stored_player_of_another_game_is_refused(signals, tmp_path):
    report = train_serially(tmp_path, **bot(fixed={"run": {"path": str(signals[0])}}))
    assert "Name a run of this game" in report.message


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"policies": [HOST_AND_GUESTS[0]] * 2}, r"policies\[1\]\.name: host is the name of an earlier"),
        ({"policies": [HOST_AND_GUESTS[0] | {"fixed": {"random": {}}}]}, "are all fixed"),
        (bot(fixed={"random": {}}, model={}), "a fixed policy is not trained"),
        (bot(fixed={"random": {}, "factory": "a:b"}), "exactly one of: random, factory, run"),
        (bot(model={"recurrent": {}}) | {"algorithm": {"dqn": {}}}, r"policies\[1\]\.model\.recurrent: has no meaning"),
        (bot(fixed="random"), r"must be a player, not \"random\". Write \{random: \{\}\}"),
        ({"evaluation": {"opponents": ["bots:Bot"]}}, r"opponents\[0\]: must be a player"),
        ({"selfPlay": {"teams": [["a", "b"]]}}, "teams: has too few entries. Give it 2 or more"),
        ({"selfPlay": {}, "stop": {"meanReturn": 0.1, "envSteps": 99}}, "Use stop.evaluationReturn"),
        ({"evaluation": {"teams": [["a"], ["b"]]}}, "teams: is for games against opponents"),
        ({"selfPlay": {}, "algorithm": {"dreamerv3": {}}}, "selfPlay: does not work with dreamerv3"),
        ({"evaluation": {"opponents": [PERFECT]}, "environment": {"id": "CartPole-v1"}}, "is for multi-agent games"),
        (
            {
                "selfPlay": {"poolSize": 100},
                "model": {"hidden": [4096] * 2},
                "driver": {"resources": {"limits": {"memory": "2Gi"}}},
            },
            r"selfPlay\.poolSize: takes",
        ),
    ],
)
def test_a_mistake_in_the_file_is_refused_by_the_plan(spec, words):
    with pytest.raises(InvalidSpec, match=words):
        make_plan(job(**{"environment": VISITORS} | spec).spec)


def test_a_policys_model_overrides_only_the_fields_that_it_sets_in_a_stored_job_too():
    model = {"initialStd": 0.3, "hidden": [4], "critic": {"globalState": True}}
    spec = job(**bot(model={"hidden": [9], "critic": {"hidden": [7]}}), model=model).spec
    for each in (spec, type(spec).model_validate(spec.to_dict())):
        first, second = (own.model for own in each.trained_policies.values())
        assert first == spec.model
        assert (second.initial_std, second.hidden, second.critic_hidden, second.reads_global_state) == (
            0.3,
            [9],
            [7],
            True,
        )
