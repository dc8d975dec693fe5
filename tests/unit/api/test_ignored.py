"""A setting that has no effect on a job is noted, and the job is not refused."""

import pytest

from kuberl_api.algorithms import AlgorithmChoice
from kuberl_api.job import parse_spec
from kuberl_api.plan import make_plan
from tests.jobs import job


@pytest.mark.parametrize(
    ("algorithm", "model", "fields"),
    [
        ({"sac": {}}, {"initialStd": 0.3}, "model.initialStd"),
        ({"ddpg": {}}, {"initialStd": 0.3}, "model.initialStd"),
        ({"dreamerv3": {}}, {"initialStd": 0.3}, "model.initialStd"),
        (
            {"dreamerv3": {}},
            {"normalizeObservations": False, "imageEncoder": "resnet"},
            "model.normalizeObservations and model.imageEncoder",
        ),
        ({"ppo": {}}, {"encoder": {"factory": "a:b"}, "imageEncoder": "nature"}, "model.imageEncoder"),
        ({"ppo": {"entropyCoefficientSchedule": "linear"}}, {}, "algorithm.ppo.entropyCoefficientSchedule"),
        ({"dqn": {"replay": {"alpha": 0.5}}}, {}, "algorithm.dqn.replay.alpha"),
        ({"dqn": {"exploration": {"ladderTop": 0.5}}}, {}, "algorithm.dqn.exploration.ladderTop"),
        ({"ddpg": {"exploration": {"theta": 0.5}}}, {}, "algorithm.ddpg.exploration.theta"),
        ({"sac": {"tuneTemperature": False, "targetEntropy": -1}}, {}, "algorithm.sac.targetEntropy"),
    ],
)
def test_a_setting_without_effect_is_noted(algorithm, model, fields):
    notes = make_plan(job(algorithm=algorithm, model=model, stop={"envSteps": 10**6}).spec).notes
    assert [note.partition(" no effect: ")[0].rpartition(" ")[0] for note in notes] == [fields]


@pytest.mark.parametrize("name", sorted(AlgorithmChoice.model_fields.keys() - {"custom"}))
def test_a_stored_job_with_its_defaults_written_out_has_no_notes(name):
    dataset = {"path": "data"} if name in ("bc", "iql") else None
    stored = job(algorithm={name: {}}, dataset=dataset, stop={"envSteps": 10**6}).spec.to_dict()
    assert make_plan(parse_spec(stored)).notes == []
