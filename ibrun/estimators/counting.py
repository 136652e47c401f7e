"""The plug-in estimate of a binned layer's information, counted exactly with a hash table instead of a sort.

A row is one example's activations. Its cells, one for each unit, are packed into an integer key. Rows with equal keys
then get equal codes, which are small enough to index a table of counts. The estimates are I(X;T) = H(T) and
I(T;Y) = H(Y) − H(Y|T), which are right for duplicate inputs too. With soft labels, p(y|t) is the mean of p(y|x).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.labels import Labels
from ibrun.simd.compiling import compiled, inlined, subroutine

# Keys are whole numbers in float64, which every processor can vectorise. Float64 is exact up to this many keys.
_MOST_KEYS = 2.0**53
_WITHOUT_SIGN = 0x7FFFFFFF  # These bits of a float32 give its magnitude.

# The hash function multiplies by a large odd number, and by another odd number at each retry.
_FIRST_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_NEXT_MULTIPLIER = np.uint64(0xD1342543DE82EF95)
_HASH_FOLD = np.uint64(29)
_SPARE_SLOT_BITS = 3  # The hash table has four to eight slots for each row.

_SMALL_CLASS_RATIO = 16  # A class with at most 1/16 of the rows clears its counts faster one by one.
_FEW_EDGES = 256  # With at most this many edges, comparing with every edge is faster than a binary search.
_BLOCK_VALUES = 2048  # This many values stay in the cache while they are compared with every edge.


class Grid(NamedTuple):
    """A value v lies in cell floor((v − origin) · scale), kept within [lowest, highest], which may be infinite."""

    origin: float
    scale: float
    lowest: float
    highest: float


class _Workspace(NamedTuple):
    """The arrays in which rows get their codes and are counted. They are allocated once for all snapshots."""

    keys: NDArray[np.float64]  # each row's key
    cells: NDArray[np.float64]  # each row's cell in one unit
    codes: NDArray[np.uint32]  # each row's code: the number of one row that has the same key
    pending: NDArray[np.uint32]  # the rows that have no code yet
    places: NDArray[np.uint32]  # the slot to which each row's key hashes
    code_counts: NDArray[np.uint32]  # the number of rows with each code
    joint_counts: NDArray[np.uint32]  # the number of rows with each code within one class
    slots: NDArray[np.uint32]  # the hash table, which holds row numbers
    shift: np.uint64  # Shifting a hash by this many bits leaves a slot number.


def _allocate(rows: int) -> _Workspace:
    """Allocate the workspace for this many rows."""
    slot_bits = int(np.log2(rows) + _SPARE_SLOT_BITS)
    return _Workspace(
        keys=np.empty(rows),
        cells=np.empty(rows),
        codes=np.empty(rows, np.uint32),
        pending=np.empty(rows, np.uint32),
        places=np.empty(rows, np.uint32),
        code_counts=np.empty(rows, np.uint32),
        joint_counts=np.empty(rows, np.uint32),
        slots=np.empty(1 << slot_bits, np.uint32),
        shift=np.uint64(64 - slot_bits),
    )


@inlined
def _bits(key: float) -> np.uint64:
    """Read a key's bits as an integer."""
    return np.float64(key).view(np.uint64)


@inlined
def _hash(key: float, multiplier: np.uint64, shift: np.uint64) -> np.uint32:
    """Choose a key's slot by multiplicative hashing, from the top bits of a product."""
    folded = _bits(key) ^ (_bits(key) >> _HASH_FOLD)
    return np.uint32((folded * multiplier) >> shift)


@subroutine
def _assign_codes(keys: NDArray[np.float64], possible_keys: float, workspace: _Workspace) -> int:
    """Give rows with equal keys equal codes, and return how many different codes there are.

    Every row writes its number into the slot that its key hashes to, and then reads the number that stayed. A row
    that finds another key there tries again with another hash. No branch depends on the data, and no slot is cleared.
    """
    codes = workspace.codes
    pending = workspace.pending
    places = workspace.places
    slots = workspace.slots
    shift = workspace.shift
    rows = len(keys)
    multiplier = _FIRST_MULTIPLIER

    # The first try takes all rows. Where every possible key can have its own slot, no hash is needed.
    needs_hash = possible_keys > len(slots)
    if needs_hash:
        for row in range(rows):
            places[row] = _hash(keys[row], multiplier, shift)
    else:
        for row in range(rows):
            places[row] = np.int32(keys[row])
    for row in range(rows):
        slots[places[row]] = row
    for row in range(rows):
        codes[row] = slots[places[row]]

    # List the rows that collided. Every row is written to the list, but only a collision lengthens it.
    collisions = np.uint64(0)
    for row in range(rows if needs_hash else 0):
        pending[collisions] = row
        collisions += np.uint64(_bits(keys[codes[row]]) != _bits(keys[row]))

    # Later tries take only the listed rows.
    while collisions:
        multiplier *= _NEXT_MULTIPLIER
        waiting = np.int64(collisions)
        collisions = np.uint64(0)
        for i in range(waiting):
            slots[_hash(keys[pending[i]], multiplier, shift)] = pending[i]
        for i in range(waiting):
            retried = pending[i]
            codes[retried] = slots[_hash(keys[retried], multiplier, shift)]
            pending[collisions] = retried
            collisions += np.uint64(_bits(keys[codes[retried]]) != _bits(keys[retried]))

    # Of the rows that share a code, exactly one is its own code.
    distinct = 0
    for row in range(rows):
        distinct += codes[row] == np.uint32(row)
    return distinct


@inlined
def _largest_magnitude(values: NDArray[np.float32], start: int, stop: int) -> np.float32:
    """Find the largest |value| of some units, or NaN if there is one. Magnitudes keep their order as integers."""
    largest = np.int32(0)
    for unit in range(start, stop):
        unit_values = values[unit]
        for row in range(len(unit_values)):
            magnitude = np.int32(np.float32(unit_values[row]).view(np.int32) & _WITHOUT_SIGN)
            largest = magnitude if magnitude > largest else largest
    return np.int32(largest).view(np.float32)


@inlined
def _cell(value: float, grid: Grid) -> float:
    """Find the cell in which a value lies."""
    position: float = (np.float64(value) - grid.origin) * grid.scale
    position = position if position > grid.lowest else grid.lowest
    position = position if position < grid.highest else grid.highest
    return np.floor(position)


@subroutine
def _encode(values: NDArray[np.float32], start: int, stop: int, grid: Grid, workspace: _Workspace) -> int:
    """Give equal codes to the rows of (unit, row) that share their cells in all units from ``start`` to ``stop``.

    Returns the number of different codes, or 0 if a value is not finite.
    """
    rows = values.shape[1]
    magnitude = _largest_magnitude(values, start, stop)
    if not magnitude < np.inf:
        return 0

    # Each unit's cell becomes one digit of the row's key. If the cells are too many, the unit's codes replace them.
    first_cell = _cell(-magnitude, grid)
    cell_count = _cell(magnitude, grid) - first_cell + 1
    too_many_cells = cell_count * rows > _MOST_KEYS
    base = float(rows) if too_many_cells else cell_count

    keys = workspace.keys
    codes = workspace.codes
    for row in range(rows):
        keys[row] = 0
    possible_keys = 1.0
    for unit in range(start, stop):
        # When the keys have no room for another digit, replace each key by its code.
        if possible_keys * base > _MOST_KEYS:
            if _assign_codes(keys, possible_keys, workspace) == rows:
                return rows  # All rows differ already.
            for row in range(rows):
                keys[row] = codes[row]
            possible_keys = float(rows)

        # Append this unit's digit.
        unit_values = values[unit]
        if too_many_cells:
            for row in range(rows):
                workspace.cells[row] = _cell(unit_values[row], grid) + 0.0  # Adding 0 turns −0 into 0.
            _assign_codes(workspace.cells, np.inf, workspace)
            for row in range(rows):
                keys[row] = keys[row] * base + codes[row]
        else:
            for row in range(rows):
                keys[row] = keys[row] * base + (_cell(unit_values[row], grid) - first_cell)
        possible_keys *= base

    return _assign_codes(keys, possible_keys, workspace)


@inlined
def _hard_sums(labels: Labels, workspace: _Workspace) -> tuple[float, float]:
    """Return Σ c·log2(c) over the counts c of T, and rows · H(Y|T), where each row has one class.

    H(Y|T) comes from the same sum over the counts of (T, Y). Both sums grow as each row is counted.
    """
    codes = workspace.codes
    code_counts = workspace.code_counts
    joint_counts = workspace.joint_counts
    for code in range(len(codes)):
        code_counts[code] = 0
        joint_counts[code] = 0

    code_sum = 0.0
    joint_sum = 0.0
    for label in range(len(labels.edges) - 1):
        # Count this class's rows.
        members = labels.order[labels.edges[label] : labels.edges[label + 1]]
        for i in range(len(members)):
            code = codes[members[i]]
            code_count = code_counts[code]
            joint_count = joint_counts[code]
            code_counts[code] = code_count + 1
            joint_counts[code] = joint_count + 1
            code_sum += labels.increments[code_count]
            joint_sum += labels.increments[joint_count]

        # Clear the joint counts for the next class.
        if _SMALL_CLASS_RATIO * len(members) > len(codes):
            for code in range(len(codes)):
                joint_counts[code] = 0
        else:
            for i in range(len(members)):
                joint_counts[codes[members[i]]] = 0
    return code_sum, code_sum - joint_sum


@subroutine
def _soft_sums(labels: Labels, workspace: _Workspace, mass: NDArray[np.float64]) -> tuple[float, float]:
    """Return the sums of ``_hard_sums`` for soft labels, where p(y|t) is the mean of p(y|x) over the rows of code t.

    ``mass`` is scratch memory of (row, class).
    """
    rows, classes = labels.soft.shape

    # Count each code's rows, and add up their class probabilities.
    code_counts = workspace.code_counts
    code_counts[:] = 0
    mass[:] = 0
    code_sum = 0.0
    for row in range(rows):
        code = workspace.codes[row]
        code_sum += labels.increments[code_counts[code]]
        code_counts[code] += 1
        for label in range(classes):
            mass[code, label] += labels.soft[row, label]

    # Add up each code's entropy of Y, times its count. For a code with one row, that entropy is known.
    entropy_sum = 0.0
    for code in range(rows):
        if code_counts[code] == 1:
            entropy_sum += labels.row_entropy[code]
        elif code_counts[code]:
            for label in range(classes):
                if mass[code, label] > 0:
                    entropy_sum -= mass[code, label] * np.log2(mass[code, label] / code_counts[code])
    return code_sum, entropy_sum


@compiled
def _fill_sums(
    values: NDArray[np.float32],
    start: int,
    stop: int,
    grid: Grid,
    labels: Labels,
    workspace: _Workspace,
    mass: NDArray[np.float64] | None,
    sums: NDArray[np.float64],
) -> None:
    """Fill in the two ``sums`` (2, snapshot) of each snapshot whose values are finite.

    ``mass`` is None for hard labels, and Numba then does not compile the code for soft labels.
    """
    for snapshot in range(len(values)):
        distinct = _encode(values[snapshot], start, stop, grid, workspace)
        if not distinct:
            continue

        if mass is not None:
            sums[0, snapshot], sums[1, snapshot] = _soft_sums(labels, workspace, mass)
        elif distinct == values.shape[2]:
            sums[0, snapshot], sums[1, snapshot] = 0.0, 0.0
        else:
            sums[0, snapshot], sums[1, snapshot] = _hard_sums(labels, workspace)


def grid_information(
    values: NDArray[np.float32], units: range, grid: Grid, labels: Labels
) -> dict[str, NDArray[np.float64]]:
    """Measure a layer T whose activations are known only by their cells in an even grid.

    Args:
        values: Activations, as (snapshot, unit, row).
        units: The units that make up the layer.
        grid: The cells of each unit.
        labels: The rows' labels.

    Returns:
        ``mi_xt`` = H(T) and ``mi_ty`` = H(Y) − H(Y|T) in bits, for each snapshot. A snapshot with a value that is not
        finite gives NaN.
    """
    snapshots, _, rows = values.shape
    sums = np.full((2, snapshots), np.nan)
    mass = np.empty_like(labels.soft) if len(labels.soft) else None
    _fill_sums(values, units.start, units.stop, grid, labels, _allocate(rows), mass, sums)

    mean_log_count, conditional_entropy = sums / rows
    return {
        "mi_xt": np.maximum(math.log2(rows) - mean_log_count, 0),
        "mi_ty": np.maximum(labels.entropy - conditional_entropy, 0),
    }


@compiled
def _fill_codes(values: NDArray[np.float32], grid: Grid, workspace: _Workspace) -> None:
    """Let Python code call ``_encode`` on all units."""
    _encode(values, 0, len(values), grid, workspace)


def grid_codes(values: NDArray[np.float32], grid: Grid) -> NDArray[np.uint32]:
    """Number the rows of finite values (unit, row), so that two rows get one number exactly if they share all cells."""
    workspace = _allocate(values.shape[1])
    _fill_codes(np.ascontiguousarray(values), grid, workspace)
    return workspace.codes


@compiled
def _cells_between(values: NDArray[np.float32], edges: NDArray[np.float32]) -> NDArray[np.float32]:
    """Count the rising ``edges`` that lie at or below each value of (unit, row). Non-finite values give NaN."""
    flat_values = values.reshape(-1)
    flat_cells = np.empty(values.size, np.float32)

    for start in range(0, len(flat_values), _BLOCK_VALUES):
        block = flat_values[start : start + _BLOCK_VALUES]
        cells = flat_cells[start : start + _BLOCK_VALUES]
        for i in range(len(block)):
            cells[i] = block[i] - block[i]  # 0, or NaN for a value that is not finite

        if len(edges) > _FEW_EDGES:
            for i in range(len(block)):
                cells[i] += np.searchsorted(edges, block[i], "right")
        else:
            for edge in edges:
                for i in range(len(block)):
                    cells[i] += np.float32(block[i] >= edge)

    return flat_cells.reshape(values.shape)


def edge_information(
    values: NDArray[np.float32], edges: list[NDArray[np.float32]], labels: Labels
) -> dict[str, NDArray[np.float64]]:
    """Measure all units as ``grid_information`` does, but in uneven bins, with one array of inner edges a snapshot."""
    snapshots = zip(values, edges, strict=True)
    cells = np.stack([_cells_between(snapshot, inner_edges) for snapshot, inner_edges in snapshots])
    whole_numbers = Grid(origin=0.0, scale=1.0, lowest=0.0, highest=np.inf)
    return grid_information(cells, range(cells.shape[1]), whole_numbers, labels)
