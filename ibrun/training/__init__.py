"""Training an ensemble of networks: objectives, optimisers, and the engines that apply them."""
