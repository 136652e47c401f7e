# The rotation-invariant rule of Shwartz-Ziv & Tishby (2017), on all 4096 patterns of 12 bits.
_target_: ibrun.datasets.twelve_bit.Symmetric
