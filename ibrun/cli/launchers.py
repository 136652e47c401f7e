"""Running jobs through Hydra's launcher plugins."""

import os
import pickle
import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import hydra
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from ibrun.errors import UserError
from ibrun.options.user_code import importing_from
from ibrun.runner.launching import Launcher, TooManyJobs
from ibrun.threads import thread_count

Call = Callable[[], object]

_EXTRAS = {"joblib": "joblib", "submitit_local": "slurm", "submitit_slurm": "slurm"}  # each launcher's pip extra
_QUIET = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.mode=MULTIRUN"]
_REQUEUES = "hydra.launcher.max_num_timeout=20"  # By default the plugin never requeues a job at its time limit.
_TOO_MANY = re.compile("array|MaxSubmit|job submit limit", re.IGNORECASE)  # matches sbatch's refusals


def make_launcher(arguments: list[str], output: Path, config_dir: Path | None) -> Launcher | None:
    """Make the launcher that the ``hydra/launcher`` arguments ask for, or None to run jobs in this process."""
    name = _launcher_name(arguments)
    if name is None:
        return None

    defaults = [_REQUEUES] if name == "submitit_slurm" else []
    config = _launcher_config(defaults, arguments, output)
    launch = partial(_launch, config, config_dir and config_dir.absolute())
    if name == "submitit_slurm":
        if not (shutil.which("sbatch") and shutil.which("srun")):
            raise UserError("Slurm's sbatch and srun are not on the PATH. To try without Slurm, use submitit_local.")
        return Launcher(launch, at_once=None, local_jobs=0)
    if name == "submitit_local":
        # It starts every job that it is given at the same moment, so it gets one for each core.
        cores = thread_count()
        os.environ["OMP_NUM_THREADS"] = "1"  # its processes inherit this
        return Launcher(launch, at_once=cores, local_jobs=cores, hides_gpus=not config.hydra.launcher.gpus_per_node)
    workers = config.hydra.launcher.n_jobs
    return Launcher(launch, at_once=None, local_jobs=workers if workers > 0 else thread_count())


def _launcher_name(arguments: list[str]) -> str | None:
    """Check the arguments for Hydra, and return the launcher that they choose."""
    typed = dict(argument.lstrip("+").partition("=")[::2] for argument in arguments)
    for key in typed:
        if not key.startswith(("hydra/launcher", "hydra.launcher.")):
            raise UserError(f"{key} is not used. Of Hydra's keys ibrun takes the launcher's; the folder is output=DIR.")

    name = typed.pop("hydra/launcher", "basic")
    if name == "basic" and not typed:
        return None
    if name not in _EXTRAS:
        raise UserError(f"Choose hydra/launcher from {', '.join(_EXTRAS)}.")
    if name not in GlobalHydra.instance().config_loader().get_group_options("hydra/launcher"):
        raise UserError(f"The {name} launcher is not installed. In ibrun's folder: pip install '.[{_EXTRAS[name]}]'")
    return name


def _launcher_config(defaults: list[str], arguments: list[str], output: Path) -> DictConfig:
    """Compose the launcher's settings, with its logs in the output folder."""
    try:
        config = hydra.compose(None, [*defaults, *arguments, *_QUIET], return_hydra_config=True)
    except HydraException as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise UserError(f"Bad launcher setting in {shlex.join(arguments)}: {cause}") from error
    logs = str(output.absolute() / ".launcher")
    OmegaConf.update(config, "hydra.sweep.dir", logs.replace("${", "\\${"))
    return config


def _launch(config: DictConfig, config_dir: Path | None, calls: Sequence[Call]) -> None:
    """Make the calls through the plugin, and wait for them."""

    def run(chosen: Any) -> None:
        with importing_from(config_dir):
            pickle.loads(bytes.fromhex(chosen.job))()

    # Each call travels as its job's override. The plugin sends `run` to every job, so it must not hold them all.
    overrides = [[f"+job='{pickle.dumps(call).hex()}'"] for call in calls]

    context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks())
    plugin = Plugins.instance().instantiate_launcher(hydra_context=context, task_function=run, config=config)
    try:
        results = plugin.launch(overrides, initial_job_idx=0)
    except Exception as error:
        command = error.__cause__
        if isinstance(command, CalledProcessError) and command.cmd[0] == "sbatch":
            raise _refusal(str(error), len(calls)) from error
        raise
    for result in results:
        result.return_value  # noqa: B018 (reading it raises what the job raised)


def _refusal(complaint: str, count: int) -> UserError:
    """Turn what sbatch said of ``count`` jobs into an error for the user."""
    cause = " ".join(complaint.replace("sbatch: error:", "").split()).rstrip(".")
    if count > 1 and _TOO_MANY.search(cause):
        return TooManyJobs(f"Slurm refused an array of {count} jobs: {cause}.")
    return UserError(f"Slurm refused the submission: {cause}. Check the hydra.launcher settings and your limits.")
