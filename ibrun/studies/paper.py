"""What ``ibrun paper`` runs."""

# The report shows the experiments in this order.
OF_THE_PAPER = (
    "figure_2",
    "figure_3",
    "figure_4",
    "figure_5",
    "figure_6",
    "figure_7",
    "figure_8",
    "animation",
    "layer_projection",
    "batch_size",
    "depth_time",
    "weight_diffusion",
    "network_agreement",
    "tanh_vs_relu",
    "ib_curve",
    "finite_sample",
    "compression_bound",
    "information_measures",
    "data_processing",
)

# These train the networks that only the claims' controls need.
CONTROLS = ("shuffled_labels", "shuffled_relu", "full_batch", "wide_layer")

# These test the account on networks that the paper does not have. The report keeps their verdicts apart.
BEYOND = ("noisy_networks", "bottleneck_training")

EXPERIMENTS = (*OF_THE_PAPER, *CONTROLS, *BEYOND)

# The experiments in BEYOND have stochastic layers, which these keys and groups do not support.
_NOT_FOR_BEYOND = (
    "protocol",
    "estimator",
    "objective",
    "engine",
    "measure.every",
    "architecture.channels",
    "architecture.batch_norm",
    "architecture.quantize_bits",
)


def takes(experiment: str, key: str) -> bool:
    """Say whether a key that is typed after ``ibrun paper`` applies to this experiment."""
    group = key.partition(".")[0]
    return experiment not in BEYOND or not (key in _NOT_FOR_BEYOND or group in _NOT_FOR_BEYOND)
