"""Moving values across lanes: transposing a square of registers, and summing each register."""

from llvmlite import ir

from ibrun.simd.vectors import LANES, Vectors, shuffle

_STAGES = LANES.bit_length() - 1  # log2(LANES) rounds of unzipping bring every lane to its place

# Processors shuffle cheaply within each quad of four lanes (128 bits), and between whole quads.
_QUAD = 4
_STAGES_WITHIN_QUADS = 2
_EVEN = 0
_ODD = 1


def _unzip(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, stage: int, parity: int) -> ir.Value:
    """Take the even or the odd items of ``first``, then those of ``second``, in one instruction.

    In the first stages the items are the lanes of each quad. In later ones they are whole quads.
    """
    lanes: list[int] = []
    if stage < _STAGES_WITHIN_QUADS:
        for quad in range(0, LANES, _QUAD):
            for start in (quad, LANES + quad):
                lanes += range(start + parity, start + _QUAD, 2)
    else:
        for quad in range(parity * _QUAD, 2 * LANES, 2 * _QUAD):
            lanes += range(quad, quad + _QUAD)
    return shuffle(builder, first, second, lanes)


def transpose(square: Vectors) -> Vectors:
    """Transpose LANES registers, so that lane j of register i becomes lane i of register j."""
    builder = square.builder
    rows = square.registers
    for stage in range(_STAGES):
        pairs = list(zip(rows[::2], rows[1::2], strict=True))
        evens = [_unzip(builder, first, second, stage, _EVEN) for first, second in pairs]
        odds = [_unzip(builder, first, second, stage, _ODD) for first, second in pairs]
        rows = evens + odds
    return Vectors(builder, rows)


def lane_sums(values: Vectors, length: int) -> list[ir.Value]:
    """Sum the lanes of each register. The sums come in order, as vectors of ``length`` sums (at most LANES)."""
    builder = values.builder
    rows = list(values.registers)

    # Each stage adds neighbouring items, and packs the results of two registers into one.
    for stage in range(_STAGES):
        if len(rows) % 2:
            rows.append(rows[-1])
        packed = []
        for first, second in zip(rows[::2], rows[1::2], strict=True):
            evens = _unzip(builder, first, second, stage, _EVEN)
            odds = _unzip(builder, first, second, stage, _ODD)
            packed.append(builder.fadd(evens, odds))
        rows = packed

    # Now each lane holds one sum. A vector of them may reach into the next register, so the last needs one too.
    rows.append(rows[-1])
    vectors = []
    for start in range(0, len(values.registers), length):
        row, lane = divmod(start, LANES)
        vectors.append(shuffle(builder, rows[row], rows[row + 1], range(lane, lane + length)))
    return vectors
