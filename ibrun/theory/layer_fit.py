"""The β at which a deterministic layer is closest to an optimal encoder (Shwartz-Ziv & Tishby 2017)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from ibrun.errors import UserError
from ibrun.theory.information import LN2, Array, distribution, entropy, merge_rows, sum_rows
from ibrun.theory.iteration import Softmax, softmax

_ROUNDING = 1e-13  # nats of KL that are indistinguishable from none
_NO_EXCESS = 1e-30  # a mean excess below this many nats counts as none
_BRACKET_FACTOR = 8  # by which β grows in the search for an interval that holds the best one
_PRECISION = 1e-9  # relative, of the best β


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
    the layer's own. The problem is convex, so one root of its slope solves it.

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
    _, numbers = np.unique(codes[present], return_inverse=True)
    mismatch = _Mismatch(pxy[present], numbers)

    if mismatch.decoder_count == 1:
        return LayerFit(np.nan, mismatch.code_entropy / LN2, "undefined")
    if mismatch.own_excess < _NO_EXCESS:
        return LayerFit(np.inf, mismatch.limit() / LN2, "unbounded")
    beta = _best_beta(mismatch)
    return LayerFit(beta, mismatch.at(beta) / LN2, "finite")


class _Mismatch:
    """The divergence E_x KL[p(t|x) ‖ q_β(t|x)] of one layer as a function of β, in nats.

    A code's excess for a row is its KL[p(y|x) ‖ p(y|t)], less that of the code which predicts the row best.
    """

    def __init__(self, pxy: Array, codes: NDArray[np.intp]) -> None:
        pty = sum_rows(pxy, codes)
        self.code_entropy = entropy(pty.sum(axis=1)) * LN2

        # Rows with one p(y|x), and codes with one p(y|t), enter only through their total mass.
        merged_rows, row_place = merge_rows(pxy)
        merged_codes, code_place = merge_rows(pty)
        code_mass = merged_codes.sum(axis=1)
        self.row_mass = merged_rows.sum(axis=1)
        self.log_code_mass = np.log(code_mass)
        self.decoder_count = len(merged_codes)

        py_x = merged_rows / self.row_mass[:, None]
        decoders = merged_codes / code_mass[:, None]
        self.excess, self.impossible = _excess_divergence(py_x, decoders)

        # The mean excess of the codes that the layer really gives.
        self.own_excess = float(pxy.sum(axis=1) @ self.excess[row_place, code_place[codes]])

    def _optimal_encoder(self, beta: float) -> Softmax:
        """Compute q_β(t|x) as (row, decoder), and its normaliser."""
        logits = np.where(self.impossible, -np.inf, self.log_code_mass - beta * self.excess)
        return softmax(logits, axis=1)

    def at(self, beta: float) -> float:
        """Compute the divergence at this β."""
        log_z = self._optimal_encoder(beta).log_total
        return max(0.0, self.code_entropy + beta * self.own_excess + float(self.row_mass @ log_z))

    def slope(self, beta: float) -> float:
        """Compute the divergence's derivative: the layer's mean excess, less that of q_β."""
        encoder = self._optimal_encoder(beta).probabilities
        row_excess = np.einsum("xt,xt->x", encoder, self.excess)
        return self.own_excess - float(self.row_mass @ row_excess)

    def limit(self) -> float:
        """Compute the divergence as β → ∞, for a layer that has no excess."""
        best_codes = (self.excess == 0) & ~self.impossible
        log_z = np.log(best_codes @ np.exp(self.log_code_mass))
        return max(0.0, self.code_entropy + float(self.row_mass @ log_z))


def _best_beta(mismatch: _Mismatch) -> float:
    """Find the β at which the divergence stops falling."""
    low = 0.0
    high = 1.0
    while mismatch.slope(high) < 0:
        low = high
        high *= _BRACKET_FACTOR

    if mismatch.slope(low) >= 0:  # it never falls
        return 0.0
    return scipy.optimize.brentq(mismatch.slope, low, high, rtol=_PRECISION)


def _excess_divergence(py_x: Array, decoders: Array) -> tuple[Array, NDArray[np.bool_]]:
    """Compute each decoder's excess for each row, and where it is infinite (there it is given as 0)."""
    # A decoder is impossible for a row if it lacks one of the row's classes. Floats make this product fast.
    row_has_class = (py_x > 0).astype(np.float32)
    decoder_lacks_class = (decoders == 0).astype(np.float32)
    impossible = row_has_class @ decoder_lacks_class.T > 0

    # Cross-entropies differ from the divergences by a constant for each row, which the subtraction removes.
    excess = py_x @ -np.log(np.where(decoders > 0, decoders, 1)).T
    excess -= excess.min(axis=1, keepdims=True, where=~impossible, initial=np.inf)
    excess[impossible | (excess < _ROUNDING)] = 0
    return excess, impossible
