"""Loads a policy's checkpoint and code from a stored run."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote
from tempfile import TemporaryDirectory
from zipfile import BadZipFile
from zlib import error as ZlibError

from kuberl_api.code_digests import digest_files, read_local_code, read_stored_code
from kuberl_api.contract import BUNDLE_FILE
from kuberl_api.errors import refuse
from kuberl_api.experiments.stored import StoredExperiment, holds_experiment
from kuberl_api.policies import DEFAULT_POLICY
from kuberl_api.run_layout import JOB_FILE, RUN_FILE
from kuberl_api.run_metadata import CodeVersion, changes_between, listed
from kuberl_api.spec import JobSpec
from kuberl_api.text import printable
from kuberl_trainer.common.errors import RunError
from kuberl_trainer.common.messages import PlayerWeights, State, only_policies, policy_part, state_prefix
from kuberl_trainer.common.user_code import warn_of_stale_imports
from kuberl_trainer.spaces import Spaces
from kuberl_trainer.storage.checkpoint_names import choose_checkpoint
from kuberl_trainer.storage.checkpoints import Checkpoint
from kuberl_trainer.storage.code_copies import attempt_of, code_versions
from kuberl_trainer.storage.places import open_location
from kuberl_trainer.storage.run_directory import RunDirectory
from kuberl_trainer.storage.store import fetch_code
from kuberl_trainer.storage.stored_players import check_policy_name

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredPolicy:
    """A checkpoint, with the job spec and the user's code that are needed to rebuild its policy."""

    spec: JobSpec
    path: str
    checkpoint: Checkpoint
    code_path: str | None
    fetched_code: TemporaryDirectory[str] | None = None
    """The temporary copy of code fetched from S3. It is deleted when this object is."""
    changed_files: list[str] = field(default_factory=list)
    """The files in `code_path` that have changed since the checkpoint was trained."""
    run: str = ""
    """The name of the run's directory, without the path to it."""
    name: str = DEFAULT_POLICY
    """Which of the run's trained policies this is."""
    location: str = ""
    code_digests: dict[str, str] = field(default_factory=dict)
    """Of the user's files that the checkpoint was trained with."""

    @property
    def spaces(self) -> Spaces:
        return self.checkpoint.metadata.spaces.of(self.name)

    @property
    def label(self) -> str:
        return f"{self.run}/{self.path}"

    @property
    def weights(self) -> State:
        return policy_part(self.checkpoint.state, state_prefix(self.checkpoint.metadata.spaces, self.name))

    @property
    def all_policies(self) -> PlayerWeights:
        state = only_policies(self.checkpoint.state)
        return PlayerWeights(self.spec, self.checkpoint.metadata.spaces, state, self.code_digests)


def open_policy(
    directory: Path | str, which: str | None = None, code_path: str | None = None, policy: str | None = None
) -> StoredPolicy:
    """Load a checkpoint from a run's directory or s3:// URI. `choose_checkpoint` explains `which`.

    The directory of an experiment stands for its best trial's, and for the last weights there, which were scored.
    """
    if holds_experiment(directory):
        directory, which = StoredExperiment.read(directory).best_run, which or "latest"
        log.warning("note: the experiment's best trial is %s.", printable(str(directory)))
    location, fetched = str(directory), None
    remote = location.startswith("s3://")
    run = RunDirectory(open_location(location))
    try:
        if not (run.metadata().attempt or run.checkpoints.pairs()):
            files = (file for depth in ("*", "*/*") for file in Path(directory).glob(f"{depth}/{RUN_FILE}"))
            inside = sorted(str(file.parent) for file in files)
            advice = f"Did you mean {inside[-1]}?" if inside else "Give the one that `kuberl run` or the status names."
            raise refuse(location, f"is not a run directory. {advice}")
        if (job := run.job()) is None:
            raise refuse(f"{location}/{JOB_FILE}", "is missing. Put a copy of the run's job file there.")
        check_policy_name(job.spec, policy, "--policy, or policy=")
        path, checkpoint = choose_checkpoint(run, which, "--checkpoint")
        versions = code_versions(run, attempt_of(path)) or [CodeVersion(digests={})]
        trained, kept = versions[-1], None
        if trained.directory and run.store.names(trained.directory):
            kept = f"{location.rstrip('/')}/{trained.directory}"
        if code_path is None:
            code_path = run.metadata().code_path
            if trained.directory and kept and not _has_modules(code_path, trained):
                fetched = fetch_code(run.store, trained.directory) if remote else None
                code_path, kept = fetched.name if fetched else kept, None
        if mixed := changes_between(versions):
            log.warning("note: %s was trained on more than one version of %s.", path, listed(mixed))
        if changed := _changed_files(job.spec, code_path, trained):
            advice = f" To use the code that it ran, add --code {printable(quote(kept))}" if kept and not remote else ""
            log.warning("note: %s changed since this run was trained.%s", listed(changed), advice)
        if shadowed := _shadowed_data(code_path, trained):
            log.warning(
                "note: the working directory has another version of %s than %s, where the modules are read from. To "
                "use only the working directory's files, add `--code .`. To use none of them, run this command there.",
                listed(shadowed),
                printable(str(code_path)),
            )
        name = printable((Path(location) if remote else Path(location).resolve()).name)
        policy, differing = policy or next(iter(job.spec.trained_policies)), sorted({*changed, *shadowed})
        return StoredPolicy(
            job.spec, path, checkpoint, code_path, fetched, differing, name, policy, location, trained.digests
        )
    except (RunError, OSError) as error:
        raise refuse(location, str(error)) from None


def _has_modules(directory: str | None, version: CodeVersion) -> bool:
    """Return whether `directory` still has all the modules. It is then preferred to the copy, which may lack data."""
    modules = (name for name in version.digests if name.endswith(".py"))
    return directory is not None and all(Path(directory, name).is_file() for name in modules)


def _changed_files(spec: JobSpec, directory: str | None, trained: CodeVersion) -> list[str]:
    if directory is None:
        return []
    root = Path(directory)
    try:
        packed = (root / BUNDLE_FILE).is_file()
        code = read_stored_code(root) if packed else read_local_code(spec, root, also=trained.digests)
    except (BadZipFile, ZlibError):
        advice = "Fetch the run again, or name the directory of your modules with --code."
        raise refuse(str(root / BUNDLE_FILE), f"is damaged. {advice}") from None
    warn_of_stale_imports(code.digests)
    return trained.differences(CodeVersion(digests=code.digests, local=not packed))


def _shadowed_data(directory: str | None, trained: CodeVersion) -> list[str]:
    """Return the data files that differ in the working directory, where a relative path would find them."""
    if directory is None or Path(directory).resolve() == Path.cwd():
        return []
    data = {name: digest for name, digest in trained.digests.items() if not name.endswith(".py")}
    here = digest_files(Path.cwd(), data)
    return CodeVersion(digests=data, partial=True).differences(CodeVersion(digests=here))
