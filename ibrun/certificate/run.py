"""Running a certificate job: training the classifiers, and arranging their guarantees."""

import math
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch import Generator
from torch.distributions import Normal

from ibrun.certificate.candidate import Candidate, Problem
from ibrun.certificate.linear import linear_features, plan_linear, radial_features
from ibrun.certificate.picked import PickedCandidate
from ibrun.certificate.sample import PICKED, CountedSample
from ibrun.certificate.task import Certificate
from ibrun.coding.computation import run_computations, seeded
from ibrun.coding.sent_weights import SentModel, plan_subspace, plan_two_part_and_compression
from ibrun.coding.settings import CodingSettings
from ibrun.coding.variational import GaussianNetwork, plan_posterior
from ibrun.datasets.dataset import Dataset
from ibrun.runner.checkpoint import Progress
from ibrun.runner.job import Job
from ibrun.threads import thread_count
from ibrun.training.devices import device_for_small_networks

# The codes that send a network's weights, as classifiers with a prior.
#
# A prefix code that spends b bits on the weights w is a prior with P(w) ≥ 2^−b. The posterior is certain of w, so
# ln(Q(w)/P(w)) ≤ b·ln 2. The network has no batch normalisation, and its start depends on the seed alone.

VARIATIONAL_DRAWS = 8


def plan_sent_network(name: str, problem: Problem, model: SentModel) -> Candidate:
    """Plan the certificate of a network whose weights are sent outright."""
    candidate = Candidate(name, problem, model.computation)
    model.computation.add(lambda _: candidate.offer(model.logits, float(model.model_bits) * math.log(2)))
    return candidate


def log_density_ratio(network: GaussianNetwork) -> float:
    """Return ln(Q(w)/P(w)) for the weights that were drawn last, with the choice of the prior's scales paid for."""
    weights = network.weights().double()
    posterior = Normal(network.mean.double(), network.log_std().double().exp())
    prior = Normal(0.0, network.prior_std().double())

    log_ratio = (posterior.log_prob(weights) - prior.log_prob(weights)).sum()
    return float(log_ratio) + network.prior_bits() * math.log(2)


def plan_variational_network(problem: Problem, settings: CodingSettings, seed: int, device: str) -> Candidate:
    """Plan the variational code's posterior, and the draws of networks from it."""
    message = problem.message
    computation, learner = plan_posterior(message, settings, seed, device)
    candidate = Candidate("variational", problem, computation, VARIATIONAL_DRAWS)

    def draw(generator: Generator) -> None:
        learner.average.draw(generator)
        candidate.offer(learner.predict(message.inputs), log_density_ratio(learner.average))

    for _ in range(VARIATIONAL_DRAWS):
        computation.add(draw, seconds=message.rows * learner.seconds_per_row)
    return candidate


Candidates = dict[str, Candidate | PickedCandidate]


def run(task: Certificate, job: Job, data: Dataset, progress: Progress) -> xr.Dataset:
    """Draw the job's sample, train the classifiers, and return their guarantees."""
    torch.set_num_threads(thread_count())
    device = device_for_small_networks(task.device)
    return certify(task.counted_sample(data), task.seed, device, job.scratch, progress)


def certify(sample: CountedSample, seed: int, device: str, scratch: Path, progress: Progress) -> xr.Dataset:
    """Train and certify each chosen classifier, going on from the checkpoints in ``scratch`` if there are any."""
    # Layers draw from the global generator as they are built, and the caller's should stay as it was.
    with torch.random.fork_rng(devices=[]):
        candidates = _plan(Problem(sample), seed, device)

    # Two of the codes share one computation.
    computations = list(dict.fromkeys(candidate.computation for candidate in candidates.values()))
    run_computations([computations], seed, scratch, f"certificate on {device}", progress)

    return _results(sample, candidates).assign_attrs(engine=f"torch on {device}")


def _plan(problem: Problem, seed: int, device: str) -> Candidates:
    """Plan the chosen classifiers, and return them in the order in which they were named."""
    message = problem.message
    chosen = problem.sample.classifiers
    effort = problem.sample.settings.effort
    coding = CodingSettings(effort=effort)
    candidates: Candidates = {name: PickedCandidate(name, problem) for name in PICKED if name in chosen}

    if "linear" in chosen or "radial" in chosen:
        features = linear_features(message.inputs)
    if "linear" in chosen:
        candidates["linear"] = plan_linear("linear", problem, features, effort)
    if "radial" in chosen:
        # The bandwidth is a row's usual length. Histograms are unit vectors, and plain features have unit variance.
        bandwidth = 1 if message.has_images else math.sqrt(message.inputs.shape[1])
        waves = radial_features(features, bandwidth, seeded(seed, "frequencies"))
        candidates["radial"] = plan_linear("radial", problem, waves, effort)

    if "variational" in chosen:
        candidates["variational"] = plan_variational_network(problem, coding, seed, device)
    if "subspace" in chosen:
        subspace = plan_subspace(message, coding, seed, device)
        candidates["subspace"] = plan_sent_network("subspace", problem, subspace)
    if "two_part" in chosen or "compression" in chosen:
        whole, pruned = plan_two_part_and_compression(message, coding, seed, device)
        candidates["two_part"] = plan_sent_network("two_part", problem, whole)
        candidates["compression"] = plan_sent_network("compression", problem, pruned)

    return {name: candidates[name] for name in chosen}


def _results(sample: CountedSample, candidates: Candidates) -> xr.Dataset:
    """Collect each classifier's guarantee, its error on the test rows and its predictions."""
    guarantees = [candidate.guarantee() for candidate in candidates.values()]
    predictions = np.array([candidate.predictions for candidate in candidates.values()], np.int32)

    test_rows = sample.test_rows
    test_errors = np.full(len(candidates), np.nan)
    if len(test_rows):
        test_errors[:] = [sample.errors(classes, test_rows).mean(dtype=np.float64) for classes in predictions]

    picks = np.full(len(candidates), np.nan)
    is_picked = np.zeros((len(candidates), len(sample.counted_rows)), bool)
    for place, candidate in enumerate(candidates.values()):
        if isinstance(candidate, PickedCandidate):
            picks[place] = candidate.is_picked.sum()
            is_picked[place] = candidate.is_picked

    columns = {
        "certified_error": [found.certified_error for found in guarantees],
        "training_error": [found.training_error for found in guarantees],
        "test_error": test_errors,
        "held_out_bound": [sample.held_out_bound(classes) for classes in predictions],
        "examples": [found.examples for found in guarantees],
        "complexity_nats": [candidate.nats for candidate in candidates.values()],
        "picks": picks,
        "compression_size": [found.compression_size for found in guarantees],
        "kl_limit": [found.limit for found in guarantees],
    }
    variables = {name: xr.Variable("classifier", values) for name, values in columns.items()}
    variables["predicted_class"] = xr.Variable(("classifier", "row"), predictions)
    variables["counted_row"] = xr.Variable("example", sample.counted_rows)
    variables["is_picked"] = xr.Variable(("classifier", "example"), is_picked)

    return xr.Dataset(
        variables,
        coords={"classifier": list(candidates), "class_name": list(sample.data.classes)},
        attrs={
            "scaling_rows": len(sample.scaling_rows),
            "distinct_rows": len(sample.distinct_rows),
            "images": int(sample.data.image_shape is not None),
            "exhaustive": int(sample.data.exhaustive),
        },
    )
