"""What ``ibrun paper`` runs."""

# In the order of the report.
EXPERIMENTS = (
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
