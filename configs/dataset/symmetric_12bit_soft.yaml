# The rotation-invariant rule with probabilities as labels.
_target_: ibrun.datasets.twelve_bit.SymmetricSoft
gain: 12.0 # as in the authors' data file; 42 gives the paper's I(X;Y) = 0.99
