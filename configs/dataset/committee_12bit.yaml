# A committee of three units with no symmetry, on all 4096 patterns of 12 bits.
_target_: ibrun.datasets.twelve_bit.Committee
