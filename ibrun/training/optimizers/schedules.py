"""How the learning rate falls over a run. Both engines use this one function, which Numba can compile."""

import math

CONSTANT = 0
COSINE = 1
STEP = 2
SCHEDULES = {"constant": CONSTANT, "cosine": COSINE, "step": STEP}

_STEP_FACTOR = 0.1


def rate_factor(schedule: int, steps_taken: int, run_steps: int) -> float:
    """Return the share of ``lr`` that the next step uses, in a run of ``run_steps`` steps.

    The cosine schedule falls from 1 to 0 along half a wave. The step schedule is divided by 10 after half of the run,
    and again after three quarters.

    Example:
        ``rate_factor(COSINE, 50, 100)`` is 0.5.
    """
    if schedule == COSINE:
        return (1 + math.cos(math.pi * steps_taken / run_steps)) / 2

    factor = 1.0
    if schedule == STEP:
        if 2 * steps_taken >= run_steps:
            factor *= _STEP_FACTOR
        if 4 * steps_taken >= 3 * run_steps:
            factor *= _STEP_FACTOR
    return factor
