"""The line under a figure that says how its numbers were made."""

from collections.abc import Collection, Sequence

Facts = dict[str, str]  # short phrases about one job, by subject, in the order in which they are to be read

SEPARATOR = " · "
_USUAL_ALTERNATIVES = 2  # a subject on which the jobs differ more than this is left to the panels' titles
_MOST_ALTERNATIVES = 6


def caption(jobs: Sequence[Facts], always: Collection[str] = ()) -> str:
    """Join the facts of the jobs that a figure shows: what they share, and their alternatives where there are two.

    Subjects in ``always`` are named however much the jobs differ on them.
    """
    alternatives: dict[tuple[str, int], dict[str, None]] = {}
    for facts in jobs:
        for subject, text in facts.items():
            for position, phrase in enumerate(text.split(SEPARATOR)):
                if phrase:
                    alternatives.setdefault((subject, position), {})[phrase] = None

    shown = []
    for (subject, _), phrases in alternatives.items():
        if len(phrases) <= _USUAL_ALTERNATIVES or subject in always:
            shown.append(" / ".join(list(phrases)[:_MOST_ALTERNATIVES]))
    return SEPARATOR.join(shown)
