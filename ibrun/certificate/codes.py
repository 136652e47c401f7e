"""The codes that send a network's weights, as classifiers with a prior.

A prefix code that spends b bits on the weights w is a prior with P(w) ≥ 2^−b. The posterior is certain of w, so
ln(Q(w)/P(w)) ≤ b·ln 2. The network has no batch normalisation, and its start depends on the seed alone.
"""

import math

from torch import Generator
from torch.distributions import Normal

from ibrun.certificate.candidate import Candidate, Problem
from ibrun.coding.sent_weights import SentModel
from ibrun.coding.settings import CodingSettings
from ibrun.coding.variational import GaussianNetwork, plan_posterior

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
