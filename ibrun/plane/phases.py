"""Each network's phases: whether it learned, when its gradients turn to noise, and when and how much it compresses.

The functions take a plane job's results, as ``ibrun.load`` returns them, and give a value for each network. A phase
that a network does not have is NaN. A run that is measured only at its start and its end has no transition,
no onset and no compression. The two phases of the gradients, drift and diffusion, are those of Shwartz-Ziv and Tishby
(2017). SNR stands for the gradient's signal-to-noise ratio.
"""

import math

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ibrun.results.stored import stored_settings
from ibrun.training.schedule import nearest_epochs, steps_per_epoch

ANALYSED_EPOCHS = 300  # About so many log-spaced epochs are analysed, however densely a run was measured.
SMALLEST_COMPRESSION = 0.1  # An output that falls by fewer bits than this has no onset.
STANDARD_ERRORS = 2  # Each bound is widened by so many standard errors before it proves a fall.
REFUTING_BITS = 0.5  # A later layer refutes an estimate of I(X;T) by ending so many bits above it.

LEARNED_LOSS = 0.98  # A network has learned if its training loss is below this share of a uniform guess's.
CONSTANT_LAYER_BITS = 0.01  # A layer with a lower I(X;T) is the same for every input.

FEWEST_BATCHES = 4  # The gradients of an epoch with fewer batches say little about their standard deviation.

SMOOTHING_SPAN = 2  # The SNR's running median covers this factor in epochs.
FALLEN_SNR = 0.5  # The SNR has fallen when it is below this share of its earlier level.
RECOVERED_SNR = 0.9  # The SNR has recovered when it is back at this share of its earlier level.
LASTING_SPAN = 4  # A fall that recovers within this factor in epochs is only a dip.
DRIFT_PROGRESS = 0.1  # A drift phase makes at least this share of the run's whole fall in loss.


def prepared(results: xr.Dataset) -> xr.Dataset:
    """Leave out the networks that diverged, and thin the epochs to log-spaced ones.

    Summaries and figures start from this, so that they do not depend on ``measure.every``. The attribute ``diverged``
    of the result lists the networks left out.
    """
    diverged = results.diverged_at.notnull().values
    kept_epochs = nearest_epochs(results.epoch.values, ANALYSED_EPOCHS)
    thinned = results.isel(epoch=kept_epochs, network=~diverged)
    return thinned.assign_attrs(diverged=results.network.values[diverged].tolist())


def at_ceiling(results: xr.Dataset) -> xr.DataArray:
    """Say whether a layer counts as at the ceiling, which it does if it is there in at least half of the networks."""
    return results.at_ceiling.mean("network") >= 0.5


def label_entropy(results: xr.Dataset) -> float:
    """Return H(Y) on the measured rows, in bits, or NaN if the results do not hold it."""
    return float(results.label_entropy.mean()) if "label_entropy" in results else math.nan


def are_bounds(results: xr.Dataset) -> bool:
    """Say whether the results are reported as bounds: ``mi_xt`` from above, and ``mi_ty`` from below.

    The estimator decides this. It is stricter than ``proves_compression``: where the measured rows are the whole
    distribution, the variational estimator brackets I(X;T), and yet its values are reported as estimates.
    """
    return bool(results.attrs.get("bounds"))


def ceiling_name(results: xr.Dataset) -> str:
    """Say what the largest possible I(X;T) means here: the inputs' true entropy, or only the estimator's limit."""
    if are_bounds(results):
        return "the lower bound's ceiling"
    if results.attrs["exhaustive"]:
        return "H(X)"
    if math.isclose(float(results.ceiling.mean()), math.log2(results.attrs["measured_rows"]), abs_tol=1e-6):
        return "the log2 N ceiling"
    return "the sample's H(X) ceiling"


def _beats_guessing(results: xr.Dataset) -> xr.DataArray:
    """Say, over (network, epoch), whether the training loss is clearly below that of a uniform guess.

    With a user's own loss, the first recorded one stands for the guess's.
    """
    if "loss" in results.attrs:
        first = results.train_loss.isel(epoch=0, drop=True)
        return results.train_loss < first - (1 - LEARNED_LOSS) * abs(first)

    classes = max(int(results.layer_width[-1]), 2)  # A single output stands for two classes.
    return results.train_loss < LEARNED_LOSS * math.log(classes)


def lacks_training_loss(results: xr.Dataset) -> xr.DataArray:
    """Say for each network whether it was measured without a training loss, as by ``ibrun.measure``."""
    return results.train_loss.isnull().all("epoch") & results.diverged_at.isnull()


def learned(results: xr.Dataset) -> xr.DataArray:
    """Say for each network whether it ends having learned something of its training labels.

    The last training loss must be 2% or more below that of a uniform guess, which is ln(classes). Where classes are
    unequal, a dead network manages that with its biases alone. So the last hidden layer or the output must also depend
    on the input, with an I(X;T) above 0.01 bits. Without a training loss, only this second test applies.
    """
    beats_guessing = _beats_guessing(results).isel(epoch=-1, drop=True)
    bits = results.curve_mi_xt.max("noise") if "curve_mi_xt" in results else results.mi_xt
    last_layers = bits.isel(epoch=-1, layer=slice(-2, None), drop=True)
    is_dead = (last_layers <= CONSTANT_LAYER_BITS).all("layer")  # A layer whose estimate is NaN is not dead.
    return (beats_guessing | lacks_training_loss(results)) & ~is_dead


def generalization_gap(results: xr.Dataset) -> xr.DataArray:
    """Return each network's last training accuracy minus its last test accuracy, or NaN without test rows."""
    return (results.train_accuracy - results.test_accuracy).isel(epoch=-1, drop=True)


def has_gradient_noise(results: xr.Dataset) -> bool:
    """Say whether batches differ from one another, which they do unless a batch is the whole training sample."""
    return bool(results.attrs["batch_size"] < results.attrs["train_examples"])


def uses_epoch_gradients(results: xr.Dataset) -> bool:
    """Say whether the gradient statistics over an epoch are stored, and rest on enough batches to be used.

    Only training can give them, so format 1 has none, nor has a ``Recorder`` without an optimiser. An epoch needs K ≥ 4
    batches. If the batch size is B, the last batch needs at least B / (K − 1) examples, or else its noise would
    outweigh that of all the others together.
    """
    if "epoch_grad_std" not in results or results.epoch_grad_std.isnull().all():
        return False

    examples = results.attrs["train_examples"]
    batch = results.attrs["batch_size"]
    batches = steps_per_epoch(examples, batch)
    last_batch = examples - (batches - 1) * batch
    return bool(batches >= FEWEST_BATCHES and 1 / last_batch <= (batches - 1) / batch)


def gradient_moments(results: xr.Dataset) -> xr.Dataset:
    """Return the ``grad_mean`` and ``grad_std`` that the figures and the transition use, over (network, epoch, layer).

    Two kinds are stored for each weight matrix. The statistics over an epoch are the paper's. They come from the K
    batch gradients g_k that training uses while the weights move, before any clipping or weight decay:

        mean = ‖avg g_k‖      std = √(avg ‖g_k − avg g‖²)

    The statistics at frozen weights come from the gradients g of the n training examples, and are exact for a batch
    of B examples drawn without replacement:

        mean = ‖ḡ‖      std = √((avg ‖g‖² − ‖ḡ‖²) / B · (n − B) / (n − 1))

    Late in training the weights bounce across a narrow valley. The frozen mean includes that bounce, so its SNR climbs
    back towards 1. Over an epoch the bounce cancels, and the mean is the drift. The statistics over an epoch are
    therefore returned wherever ``uses_epoch_gradients`` allows. Before the first epoch ends there are only the frozen
    ones, so a fall at exactly epoch 1 may be only this change of statistic. Fractions of later epochs are left out,
    because a curve through both kinds would zigzag.
    """
    frozen = results[["grad_mean", "grad_std"]]
    if not uses_epoch_gradients(results):
        return frozen

    over_epoch = xr.Dataset({"grad_mean": results.epoch_grad_mean, "grad_std": results.epoch_grad_std})
    in_first_epoch = results.epoch < 1
    is_stored = results.epoch_grad_std.notnull().any(["network", "layer"])
    return frozen.where(in_first_epoch, over_epoch).isel(epoch=(in_first_epoch | is_stored).values)


def layer_snr(results: xr.Dataset) -> xr.DataArray:
    """Return the gradient's mean over its standard deviation, over (network, epoch, layer). It is NaN without noise."""
    moments = gradient_moments(results)
    return moments.grad_mean / moments.grad_std.where(moments.grad_std > 0)


def network_snr(results: xr.Dataset) -> xr.DataArray:
    """Return the signal-to-noise ratio of all weight matrices together, over (network, epoch)."""
    moments = gradient_moments(results).astype(float)
    signal = (moments.grad_mean**2).sum("layer")
    noise = (moments.grad_std**2).sum("layer")
    return (signal / noise.where(noise > 0)) ** 0.5


def _running_median(values: NDArray[np.float64], epochs: NDArray[np.int64]) -> NDArray[np.float64]:
    """Smooth (network, epoch) values with a median over a window of ``SMOOTHING_SPAN`` around each epoch."""
    reach = SMOOTHING_SPAN**0.5
    smooth = np.empty_like(values)
    for position, epoch in enumerate(epochs):
        window = (epochs >= epoch / reach) & (epochs <= epoch * reach)
        smooth[:, position] = np.median(values[:, window], axis=1)
    return smooth


def _lasting_falls(snr: NDArray[np.float64], epochs: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark, over (network, epoch), where the SNR begins a fall from its earlier level and does not soon recover."""
    fallen = np.zeros(snr.shape, bool)
    lasts = np.zeros(snr.shape, bool)
    for position in range(1, len(epochs) - 1):  # Nothing shows that a fall at the last epoch lasts.
        earlier_level = np.median(snr[:, :position], axis=1)
        fallen[:, position] = snr[:, position] < FALLEN_SNR * earlier_level

        soon = (epochs >= epochs[position]) & (epochs <= LASTING_SPAN * epochs[position])
        lasts[:, position] = snr[:, soon].max(axis=1) < RECOVERED_SNR * earlier_level

    begins = fallen.copy()
    begins[:, 1:] &= ~fallen[:, :-1]
    return begins & lasts


def transition(results: xr.Dataset) -> xr.DataArray:
    """Find the epoch at which each network's gradients pass from drift to diffusion, or NaN if they do not.

    The whole network's SNR is smoothed by a running median over a factor of 2 in epochs. The transition is the first
    epoch at which it falls below half its earlier level, which is the median of all its earlier values. A threshold
    such as SNR < 1 would not do, because small batches start there. Three kinds of fall do not count:

    - A fall at the last measured epoch, since nothing shows that it lasts.
    - A dip, which is back at 90% of the earlier level within a factor of 4 in epochs. A slower return is allowed,
      since the SNR at frozen weights often climbs again late in training.
    - A fall that begins before the training loss is 2% below a uniform guess's and has made a tenth of its whole
      descent. The SNR also falls when a network has only corrected its initial bias towards one class, even with
      shuffled labels.

    Weights that were measured again at other epochs keep the transition of their training.

    Example:
        ``transition(prepared(ibrun.load("outputs/tishby_12bit"))).median()``
    """
    if "training_transition" in results:
        return results.training_transition.where(results.training_transition <= results.epoch.max())

    snr = network_snr(results).transpose("network", "epoch").fillna(np.inf)
    epochs = snr.epoch.values
    smooth = _running_median(snr.values, epochs)
    falls = snr.copy(data=_lasting_falls(smooth, epochs))

    progress = results.train_loss.isel(epoch=0, drop=True) - results.train_loss
    has_drifted = _beats_guessing(results) & (progress >= DRIFT_PROGRESS * progress.max("epoch"))
    return first_epoch(falls & has_drifted)


def first_epoch(condition: xr.DataArray) -> xr.DataArray:
    """Return the first epoch at which ``condition`` holds, or NaN if it never does."""
    return condition.epoch.where(condition).min("epoch")


def proves_compression(results: xr.Dataset) -> bool:
    """Say whether I(X;T) lies between ``mi_xt_lower`` and ``mi_xt``, so that compression can be proved.

    The two values of ``estimator=kde``, each with an I(T;Y) of its own, count as estimates.
    """
    return "mi_xt_lower" in results and "mi_ty_lower" not in results


def _limits(results: xr.Dataset, variable: str) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the least and the most that an upper bound's true value can be, allowing for both bounds' errors."""
    upper = results[variable]
    lower = results[f"{variable}_lower"].fillna(upper)  # A layer that is counted in bins has a single value.
    margins = []
    for name in (f"{variable}_lower_error", f"{variable}_error"):
        margins.append(STANDARD_ERRORS * results[name].fillna(0) if name in results else 0)
    return lower - margins[0], upper + margins[1]


def _fall(results: xr.Dataset, least: xr.DataArray, most: xr.DataArray) -> xr.DataArray:
    """Return the peak of ``least`` after epoch 0 minus the last value of ``most``, or 0 if that is negative.

    The fall is NaN for a network that did not learn, and if the end of training is the only epoch after 0.
    """
    peak = least.where(least.epoch > 0).max("epoch")
    bits = (peak - most.isel(epoch=-1, drop=True)).clip(min=0)
    has_path = int((results.epoch > 0).sum()) > 1
    return bits.where(learned(results) & has_path)


def searches_noises(results: xr.Dataset) -> bool:
    """Say whether compression is looked for at each noise of the layers' curves, as it is unless a noise was typed."""
    if "curve_mi_xt" not in results:
        return False
    keys = stored_settings(results)["estimator"]
    return keys.get("variance") is None and keys.get("relative_variance") is None


def compression_noise(results: xr.Dataset) -> xr.DataArray:
    """Find, for each layer, the relative variance at which the networks' mean proved compression is largest.

    It is NaN for a layer that compresses at no noise, and wherever ``searches_noises`` is false.
    """
    if not searches_noises(results):
        return xr.full_like(results.layer, np.nan, float)
    falls = _fall(results, *_limits(results, "curve_mi_xt")).fillna(0).mean("network")
    return falls.idxmax("noise").where(falls.max("noise") > 0)


def input_information(results: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the least and the most that I(X;T) can be, over (network, epoch, layer), as compression is judged.

    Both are ``mi_xt`` if that is a plain estimate. On a curve, each layer is taken at its ``compression_noise``.
    """
    if not proves_compression(results):
        return results.mi_xt, results.mi_xt
    if not searches_noises(results):
        return _limits(results, "mi_xt")

    noises = compression_noise(results).fillna(results.noise[0].item())
    least, most = _limits(results, "curve_mi_xt")
    return least.sel(noise=noises).drop_vars("noise"), most.sel(noise=noises).drop_vars("noise")


def is_refuted(results: xr.Dataset, variable: str = "mi_xt") -> xr.DataArray:
    """Say, over (network, layer), whether a later layer's last estimate of I(X;T) is clearly above this layer's.

    By the data processing inequality a layer holds all that the later layers do. An estimate that a later layer exceeds
    by over 0.5 bits is therefore too low, as when weight decay has shrunk the layer's units into one bin.
    """
    last = results[variable].isel(epoch=-1, drop=True).transpose("network", "layer")
    from_here_on = np.fmax.accumulate(last.values[:, ::-1], axis=1)[:, ::-1]
    return last.copy(data=from_here_on - last.values > REFUTING_BITS) & (not proves_compression(results))


def compression(results: xr.Dataset, variable: str = "mi_xt") -> xr.DataArray:
    """Return the bits by which each layer ends below its peak in training, over (network, layer).

    With bounds, only a proved fall counts: from the highest lower bound to the last upper bound, less their errors.
    An estimate that ``is_refuted`` counts as no fall. Epoch 0 is the untrained network and cannot be the peak, but a
    layer that only falls from its first measured step does compress. Noise along the path biases the result upward a
    little. A network that did not learn gives NaN, because its layers lose information by saturating or dying.

    Args:
        results: A plane job's results.
        variable: The quantity that falls. ``"mi_ty"`` gives the label information that was lost, or NaN if there is
            only a lower bound on it.

    Example:
        ``compression(results).isel(layer=-2).mean()`` is the mean for the last hidden layer.
    """
    if variable == "mi_ty":
        bits = _fall(results, results.mi_ty, results.get("mi_ty_upper", results.mi_ty))
        return bits.where(not are_bounds(results))
    if proves_compression(results):
        return _fall(results, *input_information(results))
    bits = _fall(results, results[variable], results[variable])
    return bits.where(bits.isnull() | ~is_refuted(results, variable), 0)


def onset(results: xr.Dataset) -> xr.DataArray:
    """Find the epoch at which each network's compression begins, or NaN if it does not compress.

    The onset is the epoch at which the output's I(X;T) peaks. The peak must lie above the first measured value, and the
    output must then compress by 0.1 bits or more. With bounds, both the rise and the fall must be proved.
    """
    least, most = (bits.isel(layer=-1, drop=True) for bits in input_information(results))
    rises = least.max("epoch") > most.isel(epoch=0, drop=True)
    falls = _fall(results, least, most) >= SMALLEST_COMPRESSION
    return least.idxmax("epoch").where(rises & falls)


def epoch_digits(epoch: float) -> int:
    """Return the decimals with which to write an event's epoch. Fractions matter only before epoch 10."""
    if epoch >= 10 or epoch % 1 == 0 or math.isnan(epoch):
        return 0
    return max(2, 1 - math.floor(math.log10(epoch)))  # Even the first step's epoch gets two significant digits.


def is_common(found: int, networks: int) -> bool:
    """Say whether enough networks have an event for its median epoch to stand for all: at least half of them."""
    return 2 * found >= networks


def typical(epochs: xr.DataArray) -> float | None:
    """Return the median epoch of an event over the networks, or None if fewer than half of them have it."""
    if not is_common(int(epochs.count()), epochs.size):
        return None
    return float(epochs.median())
