"""The line under a figure that says how its numbers were made."""

from collections.abc import Collection, Sequence

Facts = dict[str, str]  # short phrases about one job, by subject, in the order in which they are to be read

SEPARATOR = " · "
_MOST_ALTERNATIVES = 8


def caption(jobs: Sequence[Facts], usual: Collection[str] = ()) -> str:
    """Join the facts of the jobs that a figure shows: what they share, and the alternatives where they differ.

    A phrase in ``usual``, such as "seed 0", is left out unless some job has another phrase in its place.
    """
    phrases_at: dict[tuple[str, int], list[str]] = {}
    for facts in jobs:
        for subject, text in facts.items():
            for position, phrase in enumerate(text.split(SEPARATOR)):
                if phrase:
                    phrases_at.setdefault((subject, position), []).append(phrase)

    shown = []
    for phrases in phrases_at.values():
        distinct = list(dict.fromkeys(phrases))
        if len(distinct) == 1 and distinct[0] in usual:
            continue
        text = _alternatives(distinct)
        shown.append(text if len(phrases) == len(jobs) else f"{text} (in {len(phrases)} of {len(jobs)} jobs)")
    return SEPARATOR.join(shown)


def _alternatives(phrases: list[str]) -> str:
    """Join phrases with slashes. Words that three or more phrases share are given once: "batch 32 / 64 / 128"."""
    if len(phrases) <= 2:
        return " / ".join(phrases)

    rests = [phrase.split(" ") for phrase in phrases]
    start = _take_shared(rests, 0)
    end = _take_shared(rests, -1)
    middles = [" ".join(words) for words in rests]
    if len(middles) > _MOST_ALTERNATIVES:
        middles[_MOST_ALTERNATIVES - 1 : -1] = ["…"]
    return " ".join([*start, " / ".join(middles), *reversed(end)])


def _take_shared(phrases: list[list[str]], position: int) -> list[str]:
    """Remove and return the words that all phrases have at their start (0) or end (-1), leaving each a word."""
    shared = []
    while min(map(len, phrases)) > 1 and len({words[position] for words in phrases}) == 1:
        shared.append(phrases[0][position])
        for words in phrases:
            words.pop(position)
    return shared
