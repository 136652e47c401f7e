"""The prequential code: each label is sent by a mixture of models that learn as the labels arrive."""

from ibrun.coding import networks
from ibrun.coding.computation import seeded
from ibrun.coding.forecast import Forecast, blank_forecast, block_edges
from ibrun.coding.gaussian_process import plan_regressions
from ibrun.coding.learner import Hyperparameters, Learner
from ibrun.coding.message import Message
from ibrun.coding.mixture import plan_mixture
from ibrun.coding.settings import CodingSettings

FIRST_BLOCK = 32
BLOCK_GROWTH = 1.05

# By label t, a network has had UPDATES_FACTOR · t^UPDATES_EXPONENT updates.
UPDATES_FACTOR = 8.0
CONVOLUTIONS_UPDATES_FACTOR = 6.5  # in its place for images, whose updates cost more and achieve more
UPDATES_EXPONENT = 0.7

# The weights that the mixture expects before it has seen a label.
NETWORKS_SCALE = 0.5  # for all the networks together
RADIAL_SCALE = 5.0
GRAPH_SCALE = 3.0


def plan_prequential(
    message: Message, settings: CodingSettings, seed: int, device: str
) -> tuple[list[Forecast], Forecast]:
    """Plan the models, and then their mixture. Return both: the mixture must run after the models."""
    ensemble = [
        _plan_replay(f"replay_{member}", message, settings, seed, device) for member in range(settings.ensemble)
    ]
    radial, graph = plan_regressions(message, seed)

    models = [*ensemble, radial, graph]
    scales = [NETWORKS_SCALE / len(ensemble)] * len(ensemble) + [RADIAL_SCALE, GRAPH_SCALE]
    return models, plan_mixture(message, models, scales)


def _plan_replay(name: str, message: Message, settings: CodingSettings, seed: int, device: str) -> Forecast:
    """Plan one network that trains on every label sent so far, predicts the next block, and goes on training."""
    network = networks.deep(message)
    networks.initialise(network, seeded(seed, name))
    hyperparameters = Hyperparameters(
        lr=8e-3,
        batch_size=64,
        weight_decay=0.05,
        distortion=settings.distortion,
        prioritised=True,
        mixed_precision=True,
    )
    learner = Learner(network, message, hyperparameters, device)
    forecast = blank_forecast(name, message, learner.state())
    computation = forecast.computation

    factor = CONVOLUTIONS_UPDATES_FACTOR if message.has_images else UPDATES_FACTOR
    edges = block_edges(message.sent, FIRST_BLOCK, BLOCK_GROWTH)
    for block in range(1, len(edges)):
        known = edges[block]
        growth = known**UPDATES_EXPONENT - edges[block - 1] ** UPDATES_EXPONENT
        learner.plan_training(computation, known=known, updates=settings.effort * factor * growth, anneal=False)
        if known < message.sent:
            learner.plan_prediction(computation, forecast.online, start=known, stop=edges[block + 1])

    learner.plan_prediction(computation, forecast.final, start=0, stop=message.rows)
    return forecast
