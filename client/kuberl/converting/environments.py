"""Converts a config's environment name to the job's `environment` section."""

import re
from typing import Any, NamedTuple

from kuberl.converting.conversion import Conversion, rounded
from kuberl_api.errors import shown


class Task(NamedTuple):
    """What a converter must know about a Gymnasium environment."""

    oldest: int
    """The oldest version that Gymnasium can still make."""
    half_range: float | None = 1
    """Half the range between the bounds of each continuous action. It is None if that varies or is unknown."""
    discrete: bool = False


# Listed here because `convert` must work, and give the same job, without Gymnasium and its simulators installed.
TASKS = {
    **dict.fromkeys(("CartPole", "MountainCar"), Task(0, discrete=True)),
    **dict.fromkeys(("Acrobot", "Blackjack", "CliffWalking", "FrozenLake", "FrozenLake8x8"), Task(1, discrete=True)),
    "LunarLander": Task(3, discrete=True),
    "Taxi": Task(4, discrete=True),
    "MountainCarContinuous": Task(0),
    "Pendulum": Task(1, 2),
    **dict.fromkeys(("BipedalWalker", "BipedalWalkerHardcore", "LunarLanderContinuous"), Task(3)),
    "CarRacing": Task(3, None),
    **dict.fromkeys(("Ant", "HalfCheetah", "Hopper", "InvertedDoublePendulum", "Reacher", "Swimmer"), Task(4)),
    "Walker2d": Task(4),
    **dict.fromkeys(("Humanoid", "HumanoidStandup"), Task(4, 0.4)),
    "InvertedPendulum": Task(4, 3),
    "Pusher": Task(5, 2),
}
# The games that Gym named without ALE/.
GAMES = (
    "Adventure|AirRaid|Alien|Amidar|Assault|Asterix|Asteroids|Atlantis|BankHeist|BattleZone|BeamRider|Berzerk|Bowling|"
    "Boxing|Breakout|Carnival|Centipede|ChopperCommand|CrazyClimber|Defender|DemonAttack|DoubleDunk|ElevatorAction|"
    "Enduro|FishingDerby|Freeway|Frostbite|Gopher|Gravitar|Hero|IceHockey|Jamesbond|JourneyEscape|Kangaroo|Krull|"
    "KungFuMaster|MontezumaRevenge|MsPacman|NameThisGame|Phoenix|Pitfall|Pong|Pooyan|PrivateEye|Qbert|Riverraid|"
    "RoadRunner|Robotank|Seaquest|Skiing|Solaris|SpaceInvaders|StarGunner|Tennis|TimePilot|Tutankham|UpNDown|Venture|"
    "VideoPinball|WizardOfWor|YarsRevenge|Zaxxon"
)
WHOLE_GAMES = "KubeRL's episodes are whole games: a lost life does not end one, and FIRE is not pressed at a reset."
_UNKNOWN_TASK = Task(0, None)


class Game(NamedTuple):
    """An Atari game as its id and keyword arguments make it, before a trainer's wrappers."""

    id: str
    kwargs: dict[str, Any]
    frame_skip: Any
    """A fixed number of frames, or the bounds of a random number."""

    @property
    def has_screen(self) -> bool:
        return self.kwargs.get("obs_type") != "ram"


def game(name: str, kwargs: dict[str, Any] | None = None) -> Game | None:
    name = name.removeprefix("ale_py:")
    own: dict[str, Any]
    if found := re.fullmatch(r"ALE/(\w+)(-ram)?-v5", name) or re.fullmatch(rf"({GAMES})(-ram)?-v5", name):
        own = {"frameskip": 4}
    elif found := re.fullmatch(rf"(?:ALE/)?({GAMES})(-ram)?(NoFrameskip|Deterministic|)-v([04])", name):
        skips = {"NoFrameskip": 1, "Deterministic": 3 if found[1] == "SpaceInvaders" else 4, "": [2, 5]}
        own = {"frameskip": skips[found[3]], "repeat_action_probability": 0.25 if found[4] == "0" else 0.0}
    else:
        return None
    own |= ({"obs_type": "ram"} if found[2] else {}) | (kwargs or {})
    frame_skip = own.pop("frameskip")
    return Game(f"ALE/{found[1]}-v5", own, frame_skip)


def put_game(job: Conversion, played: Game, wrapper_skip: int, **preprocessing: Any) -> None:
    """Set an Atari game with preprocessing. The source trainer's wrapper repeats each action `wrapper_skip` times."""
    frames = played.frame_skip
    if not isinstance(frames, int):
        job.note("Not carried over: the game's random frame skip. The job's skip is fixed.")
        frames = 3  # the mean of 2, 3 and 4
    job.put("environment.id", played.id)
    job.put("environment.kwargs", played.kwargs or None)
    for field, value in {"frameSkip": frames * wrapper_skip, **preprocessing}.items():
        job.put(f"environment.atari.{field}", value)


def put_environment(job: Conversion, name: str, kwargs: dict[str, Any]) -> Task:
    """Set an environment with no preprocessing. If `name` is no Gymnasium id, name a factory for the user to write."""
    if played := game(name, kwargs):
        fixed = isinstance(played.frame_skip, int)  # ale-py wants a tuple for a random skip, which a job cannot hold
        put_game(job, played, 1, preprocess=False)
        job.put("environment.kwargs", played.kwargs | {"frameskip": played.frame_skip if fixed else 3})
        return Task(5, discrete=True)
    job.put("environment.kwargs", kwargs or None)
    if not (found := re.fullmatch(r"((?:[\w.]+:)?[\w./-]+)-v(\d+)", name)):
        job.put("environment.factory", "my_env:make")
        job.note(f"{shown(name)} is no Gymnasium id. Write my_env.py, whose make() returns that environment.")
        return _UNKNOWN_TASK
    task = TASKS.get(found[1], _UNKNOWN_TASK)
    if int(found[2]) < task.oldest:
        old, name = name, f"{found[1]}-v{task.oldest}"
        job.note(
            f"Not carried over: the id {old}, which Gymnasium has dropped. The job has {name}; returns may differ."
        )
    elif found[1] not in TASKS and ":" not in name:
        job.note(f"If a package other than Gymnasium registers {name}, write environment.id as its_module:{name}.")
    job.put("environment.id", name)
    return task._replace(discrete=False) if kwargs.get("continuous") else task


def in_half_ranges(job: Conversion, task: Task, size: float, setting: str, path: str) -> None:
    """Convert a size from the units of the environment's actions to KubeRL's, in which actions run from -1 to 1."""
    job.put(path, rounded(size / (task.half_range or 1)), f"{setting}: {size}")
    if task.half_range is None and size:
        job.note(
            f"Not carried over: the units of {setting}, which are the actions' own. If actions are continuous and "
            f"their bounds are not -1 and 1, divide {path.lstrip('.')} by half the range between the bounds."
        )
