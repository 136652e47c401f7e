"""The bounds on |gen|, the expected population error minus training error. Information is in nats."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from scipy.special import rel_entr

R = 0.5  # A loss within [0, 1] is sub-Gaussian with this constant.
ROUNDING_ERROR = 1e-12  # A difference of entropies may be wrong by this many nats.


def xu_raginsky_bound(information: ArrayLike, examples: ArrayLike, subgaussian: float = R) -> NDArray[np.float64]:
    """Bound the gap by |gen| ≤ √(2R²·I(S;W)/n) (Xu & Raginsky 2017).

    Args:
        information: I(S;W) between the sample and the weights, in nats.
        examples: The sample's size n.
        subgaussian: The constant R of the loss.

    Example:
        >>> float(xu_raginsky_bound(information=2, examples=100))
        0.1
    """
    return np.sqrt(2 * subgaussian**2 * np.asarray(information) / np.asarray(examples))


def langevin_information(sum_of_squares: ArrayLike, lr: float, noise: ArrayLike) -> NDArray[np.float64]:
    """Bound I(S;W) ≤ η²/(2σ²)·Σ_t E‖g_t − r(W_t)‖² in nats, for the steps W_{t+1} = W_t − η·g_t + N(0, σ²I).

    By the chain rule, each step adds at most the expected KL divergence from its Gaussian to the one that a step
    along r would give, for any r that does not depend on S. With r the weight decay alone the terms are at most L²
    (Pensia, Jog & Loh 2018). With r the population's gradient they are V_t (Neu et al. 2021, Proposition 3).

    Args:
        sum_of_squares: The sum over the steps.
        lr: The learning rate η.
        noise: The standard deviation σ of each step's noise.
    """
    return lr**2 * np.asarray(sum_of_squares) / (2 * np.square(noise))


def neu_trajectory_term(
    sum_of_squares: ArrayLike, lr: float, sigma: ArrayLike, examples: ArrayLike
) -> NDArray[np.float64]:
    """Return √((4R²/n)·(η²/σ²)·Σ_t E[Γ_t + V_t]), the first term of Neu et al. 2021, Theorem 1.

    Args:
        sum_of_squares: The sum over the steps.
        lr: The learning rate η.
        sigma: The standard deviation σ of the noise that the analysis adds to each step.
        examples: The sample's size n.
    """
    return np.sqrt(4 * R**2 * lr**2 * np.asarray(sum_of_squares) / (np.asarray(examples) * np.square(sigma)))


def pair_information(predictions: NDArray[np.integer], coins: NDArray[np.integer], classes: int) -> NDArray[np.float64]:
    """Estimate each pair's I(F_i;U_i) in nats, as that of the frequencies among the networks (the plug-in estimate).

    Args:
        predictions: F_i, the classes (network, pair, 2) that are predicted for the two examples of each pair.
        coins: U_i, (network, pair): which of the two examples the network trained on.
        classes: The number of classes.
    """
    networks, pairs = coins.shape

    # Number the values of F_i. With many classes, number only those that occur, to keep the tables small.
    outcomes = predictions[..., 0] * classes + predictions[..., 1]
    outcome_count = classes**2
    if outcome_count > networks:
        outcomes = stats.rankdata(outcomes, "dense", axis=0).astype(np.int64) - 1
        outcome_count = networks

    # Count the networks in each cell of (pair, outcome, coin).
    cells = (np.arange(pairs) * outcome_count + outcomes) * 2 + coins
    flat_counts = np.bincount(cells.ravel(), minlength=pairs * outcome_count * 2)
    counts = flat_counts.reshape(pairs, outcome_count, 2)

    outcome_entropy = stats.entropy(counts.sum(axis=2), axis=1)
    coin_entropy = stats.entropy(counts.sum(axis=1), axis=1)
    joint_entropy = stats.entropy(counts.reshape(pairs, -1), axis=1)
    information = outcome_entropy + coin_entropy - joint_entropy

    # A bound's square root would magnify rounding error.
    return np.where(information > ROUNDING_ERROR, information, 0)


def prediction_bound(information: ArrayLike) -> float:
    """Bound the gap by |gen| ≤ avg_i √(2·I(F_i;U_i)) (Harutyunyan, Raginsky, Ver Steeg & Galstyan 2021).

    With plug-in estimates of the information, the result can err either way. Chance agreement with the coins raises
    it. Rare errors lower it: a pair on which no network happened to err counts as 0, and under the square root the
    pairs with an error do not make up for that. For example, a learner that fits its sample and errs on each unseen
    example with chance p has I_i = p·ln 2. With p = 0.01 and 30 networks, the plug-in gives 0.47 of the true bound.

    Such a pair adds p to the gap and √(2p·ln 2) to the true bound, so the bound gets looser as errors become rare.

    Args:
        information: I(F_i;U_i) of each pair, in nats, for one draw of the pairs.
    """
    return float(np.sqrt(2 * np.asarray(information)).mean())


def pooled_prediction_bound(mean_information: ArrayLike, networks: int) -> NDArray[np.float64]:
    """Estimate the prediction-based bound from above, by averaging the information before taking the square root.

    The result is √(2·avg Î_i·m/(m − 1)), for the plug-in estimates Î_i from m networks. Its square is in expectation at
    least the true bound's, for any learner and however rare the errors. It is looser where some pairs reveal more than
    others. The proof has three steps:

    1. The root is concave, so avg_i E√(2·I_i) ≤ √(2·avg_i E I_i), and the right side bounds the gap too.
    2. Information is convex in p(F|U). So given the m coins, E Î ≥ I(s), where I(s) is the information with a biased
       coin that shows 1 with the frequency (1 + s)/2 of those m coins.
    3. An outcome with the likelihoods c·(1 ± t) adds c·(g(t) − g(st)) to I(s) + I(−s), where
       g(t) = Σ_k t^2k/(k(2k − 1)). Since g(st) ≤ s²·g(t), and s is symmetric with E s² = 1/m, E Î ≥ (1 − 1/m)·I.

    Args:
        mean_information: The mean of ``pair_information`` over the pairs and their draws, in nats.
        networks: The number m of networks behind each pair's estimate.
    """
    return np.sqrt(2 * np.asarray(mean_information) * networks / (networks - 1))


def loss_information(training_errors: NDArray[np.floating], unseen_errors: NDArray[np.floating]) -> float:
    """Estimate what the two 0-1 losses of a random pair tell of its coin, in nats, from all the pairs together.

    Equal losses tell nothing. If only the training example is wrong with chance a, and only the unseen one with chance
    b, the information is a·ln(2a/(a + b)) + b·ln(2b/(a + b)). The difference of the losses carries all of it. This is
    convex in (a, b), so with frequencies for the chances its expectation is at least the true information.

    Args:
        training_errors: The chance that the training example of each (network, pair) is predicted wrongly.
        unseen_errors: The same for the other example of the pair. Both are 0 or 1, unless labels are soft.
            Soft labels give the losses of labels that are drawn from p(y|x).

    Example:
        >>> round(loss_information(np.zeros(4), np.array([1.0, 0, 0, 0])) / math.log(2), 4)
        0.25
    """
    only_training = np.mean(training_errors * (1 - unseen_errors), dtype=np.float64)
    only_unseen = np.mean(unseen_errors * (1 - training_errors), dtype=np.float64)
    either_side = (only_training + only_unseen) / 2

    information = rel_entr(only_training, either_side) + rel_entr(only_unseen, either_side)
    return max(0.0, float(information))


def loss_difference_bound(information: float) -> float:
    """Bound the gap by |gen| ≤ √(2·I(ΔL;U)) (Wang & Mao 2023).

    Take one of the pairs at random. ΔL is the difference of its two 0-1 losses, and U is its coin. The unseen loss
    minus the training loss is a function of (ΔL, U) within [−1, 1]. Its mean is the gap, and would be 0 with an
    independent coin. By Pinsker's inequality, the two means differ by at most √(2·I(ΔL;U)).

    The bound's tightness explains nothing, because the information is computed from errors on unseen examples. Any
    learner that fits its sample and has the population error L gets √(2·L·ln 2). The prediction-based bound holds the
    pairs fixed, whereas this bound pools them, which lowers the information.

    Args:
        information: I(the difference of the two losses of a pair; its coin), in nats.

    Example:
        >>> loss_difference_bound(information=0.02)
        0.2
    """
    return math.sqrt(2 * information)
