"""A job in the making, which keeps account of each setting of its source."""

import json
import re
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import islice
from typing import Any

from kuberl_api.dotted import dotted
from kuberl_api.errors import InvalidSpec, shown
from kuberl_api.job import API_VERSION, KIND, MAX_NAME_LENGTH, parse_job
from kuberl_api.plan import make_plan

_MOST_SETTINGS = 2000


def job_name(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:MAX_NAME_LENGTH].rstrip("-") or "my-job"


def _number(value: Any) -> Any:
    """YAML 1.1 reads 3e-4 as text, people quote numbers, and these formats write whole ones as 1e6."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
        value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Conversion:
    def __init__(self, name: str, source: Mapping[str, Any], whole: tuple[str, ...] = ()) -> None:
        """Settings are named by dotted paths. The mappings under keys in `whole` stay in one piece."""
        self._name, self._left = job_name(name), dict(islice(dotted(source, whole), _MOST_SETTINGS))
        self._spec: dict[str, tuple[Any, str]] = {}
        self._notes: list[str] = []
        self.algorithm = ""

    def peek(self, key: str, default: Any = None) -> Any:
        return default if self._left.get(key) is None else _number(self._left[key])

    def take(self, *keys: str, default: Any = None) -> Any:
        """The first of these that is set. All count as dealt with."""
        values = [self._left.pop(key, None) for key in keys]
        return next((_number(value) for value in values if value is not None), default)

    def put(self, path: str, value: Any, origin: str = "") -> None:
        """A path that starts with a dot is below the algorithm's section."""
        if value is not None:
            self._spec[f"algorithm.{self.algorithm}{path}" if path.startswith(".") else path] = value, origin

    def carry(
        self, key: str, path: str, default: Any = None, change: Callable[[Any], Any] = lambda value: value
    ) -> None:
        """`default` is the source's own, where it differs from KubeRL's."""
        origin = f"{key}: {shown(self._left[key])}" if key in self._left else ""
        if (value := self.take(key, default=default)) is not None:
            self.put(path, change(value), origin)

    def carry_all(self, paths: Mapping[str, str], prefix: str = "", defaults: Mapping[str, Any] | None = None) -> None:
        for key, path in paths.items():
            self.carry(prefix + key, path, (defaults or {}).get(key))

    def agrees(self, key: str, *values: Any) -> None:
        """With one of these values, the setting says what KubeRL does anyway."""
        if key in self._left and self._left[key] in values:
            del self._left[key]

    def note(self, text: str) -> None:
        self._notes.append(text)

    def finish(self) -> tuple[dict[str, Any], list[str]]:
        if not any(path.startswith("stop.") for path in self._spec):
            self.put("stop.envSteps", 1_000_000)
            self.note("The config has no stop rule that carries over, so stop.envSteps is a guess.")
        while True:
            try:
                plan = make_plan(parse_job(job := self._job()).spec)
                break
            except InvalidSpec as refusal:
                self._drop(refusal)
        left = [f"Not carried over: {key}: {shown(value)}" for key, value in self._left.items() if value is not None]
        if any(key.endswith("grid_search") for key in self._left):
            self.note("In place of a grid_search, pass --sweep to `kuberl run` or `submit`. The job has the default.")
        return job, [*left, *self._notes, *plan.notes]

    def _drop(self, refusal: InvalidSpec) -> None:
        problem = refusal.problems[0]
        place = re.sub(r"\[\d+\].*", "", problem.path.removeprefix("spec."))
        if place not in self._spec or place.startswith("environment.id"):
            raise refusal
        value, origin = self._spec.pop(place)
        self.note(f"Not carried over: {origin or shown(value)}. As {place}: {problem.text}")

    def _job(self) -> dict[str, Any]:
        spec: dict[str, Any] = {"environment": {}, "algorithm": {self.algorithm: {}}}
        for path, (value, _) in self._spec.items():
            *parents, key = path.split(".")
            reduce(lambda node, parent: node.setdefault(parent, {}), parents, spec)[key] = value
        job: dict[str, Any] = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": self._name}, "spec": spec}
        return dict(json.loads(json.dumps(job)))

    def environment(self, name: str) -> None:
        """Those that KubeRL cannot make by name get a factory to write."""
        if game := re.fullmatch(r"(?:ale_py:)?(?:ALE/)?(\w+?)(?:NoFrameskip|Deterministic)-v\d", name):
            name = f"ALE/{game[1]}-v5"
            self.put("environment.kwargs", {"repeat_action_probability": 0.0})
        if re.fullmatch(r"([\w.]+:)?[\w./-]+-v\d+", name):
            self.put("environment.id", name.removeprefix("ale_py:"))
        else:
            self.put("environment.factory", "my_env:make")
            self.note(f"{shown(name)} is no Gymnasium id. Write my_env.py, whose make() returns that environment.")
