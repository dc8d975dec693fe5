"""The names of the files in a run directory. The trainer writes them, and the client reads them."""

import re

RUN_FILE = "run.json"
JOB_FILE = "job.yaml"
RESULT_FILE = "result.json"
PACKAGES_FILE = "packages.txt"  # the versions that code.pip was resolved to
COMPILED_FILE = "compiled.bin"  # torch's compiler caches, for the next attempt on a cluster
CODE_DIRECTORY = "code"  # a resume with changed code adds code-<attempt>
METRICS_DIRECTORY = "metrics"
TENSORBOARD_DIRECTORY = "tensorboard"
LOGS_DIRECTORY = "logs"
CHECKPOINTS_DIRECTORY = "checkpoints"
BEST_DIRECTORY = "best"
MILESTONES_DIRECTORY = "milestones"
PLAYERS_DIRECTORY = "players"  # copies of the stored policies that the job plays with
EXCHANGE_DIRECTORY = "exchange"  # the checkpoints that other members of a population may adopt
EXPERIMENT_FILE = "experiment.yaml"  # with RESULT_FILE, it lies beside the run directories of an experiment's jobs
CURVE_FILES = RUN_FILE, JOB_FILE, RESULT_FILE, METRICS_DIRECTORY  # all that a plot needs

_OWN_NAMES = {
    *(RUN_FILE, JOB_FILE, RESULT_FILE, PACKAGES_FILE, METRICS_DIRECTORY, TENSORBOARD_DIRECTORY, LOGS_DIRECTORY),
    *(CHECKPOINTS_DIRECTORY, BEST_DIRECTORY, MILESTONES_DIRECTORY, PLAYERS_DIRECTORY, EXCHANGE_DIRECTORY),
    COMPILED_FILE,
}


def is_written_by_run(name: str) -> bool:
    """Return whether a run itself writes the top-level file or directory of this name."""
    return name in _OWN_NAMES or name.startswith(CODE_DIRECTORY)


def metrics_path(attempt: int, segment: int) -> str:
    return f"{METRICS_DIRECTORY}/{attempt}-{segment}.jsonl"


def events_path(attempt: int, segment: int) -> str:
    return f"{TENSORBOARD_DIRECTORY}/events.out.tfevents.{attempt:06}-{segment:06}"


def log_path(name: str) -> str:
    return f"{LOGS_DIRECTORY}/{name}.log"


def parse_metrics_name(name: str) -> tuple[int, int] | None:
    """Return the attempt and segment in the name of a metrics file, or None if it is not one."""
    return _attempt_and_segment(r"([0-9]+)-([0-9]+)\.jsonl", name)


def parse_events_name(name: str) -> tuple[int, int] | None:
    """Return the attempt and segment in the name of a TensorBoard event file, or None if it is not one."""
    return _attempt_and_segment(r"events\.out\.tfevents\.([0-9]+)-([0-9]+)", name)


def _attempt_and_segment(pattern: str, name: str) -> tuple[int, int] | None:
    match = re.fullmatch(pattern, name)
    return (int(match[1]), int(match[2])) if match else None
