import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuberl_api.errors import InvalidSpec
from kuberl_api.kubectl_yaml import read_documents, write_document
from kuberl_api.loading import load_job
from kuberl_api.plan import make_plan

EXAMPLES = Path(__file__).parents[3] / "examples"
CLEAN = """\
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: test
spec:
  environment: {id: CartPole-v1, kwargs: {rate: 0.0003, steps: 1000000}}
  algorithm:
    ppo: {learningRate: 0.0003}
  stop: {envSteps: 1000000}
"""
FROM_A_CLUSTER = (
    CLEAN.replace("  name: test\n", "  name: test\n  uid: 4a1f\n  generation: 2\n  resourceVersion: '77'\n")
    + "status: {phase: Running}\n"
)


@pytest.fixture
def load(tmp_path):
    def read(content, *overrides):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_job(path, overrides)

    return read


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("\ufeff" + CLEAN, id="BOM"),
        pytest.param(CLEAN.encode("utf-16"), id="UTF-16"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param("---\n" + CLEAN + "---\n", id="document marks"),
        pytest.param(CLEAN.replace("0.0003", "3e-4").replace("1000000", "1e6"), id="exponents"),
        pytest.param(FROM_A_CLUSTER, id="kubectl get"),
        pytest.param("kind: List\nitems:\n- " + FROM_A_CLUSTER.replace("\n", "\n  "), id="kubectl get, a list"),
        pytest.param("apiVersion: v1\nkind: ConfigMap\n---\n" + CLEAN, id="beside a ConfigMap"),
        pytest.param(CLEAN + "  evaluation:\n", id="null"),
    ],
)
def test_reads_like_a_clean_file(load, content):
    job = load(content)
    assert job == load(CLEAN)
    assert [type(value) for value in job.spec.environment.kwargs.values()] == [float, int]


@pytest.mark.parametrize(
    ("old", "new", "wanted"),
    [
        (
            "learningRate",
            "learning_rate",
            r"spec.algorithm.ppo.learning_rate: unknown field. Did you mean learningRate\?",
        ),
        ("learningRate: 0.0003", "seed: 1", r"spec.algorithm.ppo.seed: .*belongs at spec.seed"),
        ("envSteps: 1000000", "envSteps: '1M'", r"spec.stop.envSteps: must be a whole number.*1e6"),
        ("envSteps: 1000000", "envSteps: 1.5", r"spec.stop.envSteps: must be a whole number"),
        ("learningRate: 0.0003", "gamma: 1.5", r"spec.algorithm.ppo.gamma: must be at most 1"),
        ("learningRate: 0.0003", "gamma: .nan", r"nan|finite"),
        ("{envSteps: 1000000}", "{}", r"spec.stop: set at least one of: envSteps"),
        ("ppo: {learningRate: 0.0003}", "ppo:", r"write `ppo: \{\}`"),
        ("ppo: {learningRate: 0.0003}", "{ppo: {}, impala: {}}", r"spec.algorithm: set exactly one"),
        ("name: test", "name: " + "a" * 41, r"metadata.name: is 41 long"),
        ("name: test", "name: My_Job", r"metadata.name: .*lower-case"),
        ("stop: {", "stop: {envSteps: 1, ", r"envSteps"),
        ("  stop:", "\tstop:", r"line 9"),
    ],
)
def test_refusals_name_the_field_and_the_way_out(load, old, new, wanted):
    with pytest.raises(InvalidSpec) as refusal:
        load(CLEAN.replace(old, new))
    assert re.search(wanted, str(refusal.value)), refusal.value


def test_refuses_a_huge_file(load):
    with pytest.raises(InvalidSpec, match="larger than 1 MiB"):
        load(CLEAN + "#" * 2**20)


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)),
        "a: &a [*a]",
        "[" * 5000,
    ],
    ids=["alias bomb", "cycle", "deep"],
)
def test_refuses_yaml_that_would_exhaust_the_reader(load, text):
    with pytest.raises(InvalidSpec, match=r"job\.yaml"):
        load(text)


def test_a_missing_file_suggests_its_neighbour(load, tmp_path):
    load(CLEAN)
    with pytest.raises(InvalidSpec, match=r"Did you mean .*job\.yaml"):
        load_job(tmp_path / "jbo.yaml")


def test_overrides_are_read_as_yaml(load):
    spec = load(
        CLEAN, "stop.envSteps=2e3", "model.hidden=[8, 4]", "model.hidden[1]=8", "environment.kwargs.name=a=b"
    ).spec
    assert (spec.stop.env_steps, spec.model.hidden, spec.environment.kwargs["name"]) == (2000, [8, 8], "a=b")


@pytest.mark.parametrize(
    ("override", "wanted"), [("seed", "PATH=VALUE"), ("spec.seed=1", "Write seed=1"), ("stop.envSteps.x=1", "no x in")]
)
def test_bad_overrides(load, override, wanted):
    with pytest.raises(InvalidSpec, match=wanted):
        load(CLEAN, override)


TRICKY_TEXT = st.sampled_from(["1e6", "yes", "null", "0x10", "1_000", "~", "010", ""]) | st.text(
    "ab1: #\n'-", max_size=6
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e9, 1e9) | TRICKY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY_TEXT, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(VALUES)
def test_what_is_written_reads_back(value):
    assert read_documents(write_document({"value": value}), "test") == [{"value": value}]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_every_example_has_a_plan_with_no_waste(path):
    job = load_job(path)
    assert job.metadata.name == path.stem
    assert not [note for note in make_plan(job.spec).notes if "cannot help" in note]
