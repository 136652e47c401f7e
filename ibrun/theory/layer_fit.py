"""The β at which a deterministic layer is closest to an optimal encoder (Shwartz-Ziv & Tishby 2017)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from ibrun.errors import UserError
from ibrun.theory.information import LN2, Array, distribution, entropy, merge_rows, sum_rows
from ibrun.theory.iteration import decoders_of, softmax

_ROUNDING = 1e-13  # A KL divergence below this many nats is a rounding error.
_NO_EXCESS = 1e-30  # A mean excess below this many nats counts as 0.
_BRACKET_FACTOR = 8  # β grows by this factor until an interval holds the best value.
_PRECISION = 1e-9  # The best β is found to this relative precision.


@dataclass(frozen=True)
class LayerFit:
    """The β that fits a layer best.

    `beta` is infinite if "unbounded": every row already has the code that predicts it best, so the fit improves for
    ever. It is NaN if "undefined": all codes predict alike, so every β fits equally well.
    """

    beta: float
    divergence: float  # E_x KL[p(t|x) ‖ q_β(t|x)] at `beta`, in bits
    status: Literal["finite", "unbounded", "undefined"]


def fit_beta(codes: ArrayLike, targets: ArrayLike) -> LayerFit:
    """Find the β ≥ 0 whose optimal encoder is most like a layer.

    It minimises E_x KL[p(t|x) ‖ q_β(t|x)], where q_β(t|x) ∝ p(t)·exp(−β·KL[p(y|x) ‖ p(y|t)]), and p(t) and p(y|t) are
    the layer's own. The problem is convex, so one root of its slope solves it. Time and memory grow as the number
    of distinct p(y|x) times the number of distinct p(y|t).

    Args:
        codes: Each row's value t of the layer, as an integer.
        targets: p(y|x) as (row, class) or, for rows that are not equally likely, p(x,y).

    Returns:
        β, the divergence there in bits, and whether a best β exists.

    Example:
        >>> fit = fit_beta(codes=[0, 0, 0, 1, 1, 1], targets=np.eye(2)[[0, 0, 1, 1, 1, 0]])
        >>> round(fit.beta, 3), fit.status
        (1.0, 'finite')
    """
    pxy = distribution(targets, "targets", axes=2)
    codes = np.asarray(codes)
    if codes.shape != pxy.shape[:1] or codes.dtype.kind not in "biu":
        raise UserError(
            f"codes must be {len(pxy)} integers, one for each row, not {codes.dtype} of shape {codes.shape}."
        )

    # Drop the rows that never occur, and number the remaining codes from 0.
    present = pxy.any(axis=1)
    pxy = pxy[present]
    _, codes = np.unique(codes[present], return_inverse=True)
    pty = sum_rows(pxy, codes)
    code_entropy = entropy(pty.sum(axis=1)) * LN2

    # Rows with one p(y|x), and codes with one p(y|t), enter only through their total mass.
    merged_rows, row_index = merge_rows(pxy)
    merged_codes, code_index = merge_rows(pty)
    if len(merged_codes) == 1:
        return LayerFit(np.nan, code_entropy / LN2, "undefined")
    px = merged_rows.sum(axis=1)
    log_pt = np.log(merged_codes.sum(axis=1))
    excess, impossible = _excess_divergence(decoders_of(merged_rows), decoders_of(merged_codes))
    layer_excess = float(pxy.sum(axis=1) @ excess[row_index, code_index[codes]])

    # If every row already has its best code, the divergence falls towards a limit as β → ∞.
    if layer_excess < _NO_EXCESS:
        log_z = np.log(((excess == 0) & ~impossible) @ np.exp(log_pt))
        return LayerFit(np.inf, max(0.0, code_entropy + float(px @ log_z)) / LN2, "unbounded")

    def optimal_encoder(beta: float) -> tuple[Array, Array]:
        """Compute q_β(t|x) as (row, decoder), and the logarithm of its normaliser."""
        return softmax(np.where(impossible, -np.inf, log_pt - beta * excess), axis=1)

    def slope(beta: float) -> float:
        """Compute the divergence's derivative, which is the layer's mean excess minus the mean excess of q_β."""
        encoder, _ = optimal_encoder(beta)
        return layer_excess - float(px @ np.einsum("xt,xt->x", encoder, excess))

    # Bracket the root of the slope. If the divergence never falls, the best β is 0.
    low, high = 0.0, 1.0
    while slope(high) < 0:
        low, high = high, high * _BRACKET_FACTOR
    beta = scipy.optimize.brentq(slope, low, high, rtol=_PRECISION) if slope(low) < 0 else 0.0

    _, log_z = optimal_encoder(beta)
    return LayerFit(beta, max(0.0, code_entropy + beta * layer_excess + float(px @ log_z)) / LN2, "finite")


def _excess_divergence(py_x: Array, decoders: Array) -> tuple[Array, NDArray[np.bool_]]:
    """Compute each decoder's excess for each row, and a mask of the infinite excesses, which are returned as 0.

    A decoder's excess for a row is KL[p(y|x) ‖ p(y|t)], minus the least such divergence of any decoder for that row.
    """
    # A decoder is impossible for a row if it lacks one of the row's classes. Floats make this product fast.
    row_has_class = (py_x > 0).astype(np.float32)
    decoder_lacks_class = (decoders == 0).astype(np.float32)
    impossible = row_has_class @ decoder_lacks_class.T > 0

    # Cross-entropies differ from the divergences by a constant for each row, which the subtraction removes.
    excess = py_x @ -np.log(np.where(decoders > 0, decoders, 1)).T
    excess -= excess.min(axis=1, keepdims=True, where=~impossible, initial=np.inf)
    excess[impossible | (excess < _ROUNDING)] = 0
    return excess, impossible
