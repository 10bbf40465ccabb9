"""Telling the runs of a module apart, on one device."""

from collections import Counter

import numpy as np

from hlotool.formats.profile.events import Column, Events


def number_runs(events: Events, times_in_run: Column) -> Column:
    """The run of each of a module's events, from 0. The events are in the order of their starts.

    `times_in_run` says for each label how often one run does its instruction, with 0 for not known.
    """
    ids, firsts, places = np.unique(events.run, return_index=True, return_inverse=True)
    if len(ids) > 1:
        ranks: Column = np.argsort(np.argsort(firsts))
        return ranks[places]
    labels, firsts, counts = np.unique(events.label, return_index=True, return_counts=True)
    times = times_in_run[labels]
    if not times.any():  # without a module, the rarest events are taken to come once in a run
        times = (counts == counts.min()).astype(np.int64)
    # A library may launch one kernel twice for a call, and a trace may end within a run, so the labels vote.
    least = times[times > 0].min()
    is_voter = times == least
    votes = Counter((counts[is_voter] // least).tolist())
    runs = max(votes, key=lambda count: (votes[count], -count))
    if runs < 2:
        return np.zeros(len(events.label), np.int64)
    anchor = firsts[is_voter & (counts // least == runs)].min()
    marks = np.flatnonzero(events.label == events.label[anchor])[: runs * least : least]
    # What came before the first mark comes before each, unless a loop there varies. The longest pause tells then.
    starts = marks[1:] - anchor
    if anchor and len(np.unique(np.diff(marks))) > 1:
        starts = _after_longest_pauses(events, marks, times_in_run[events.label] == least)
    return np.searchsorted(starts, np.arange(len(events.label)), "right")


def _after_longest_pauses(events: Events, marks: Column, is_counted: Column) -> Column:
    """For each mark but the first, where its run starts: between it and the last counted event before it."""
    pauses = np.diff(events.start, prepend=events.start[:1])
    pauses[1:] -= (events.finish - events.start)[:-1]
    counted = np.flatnonzero(is_counted)
    earliest = counted[np.searchsorted(counted, marks[1:]) - 1] + 1
    ranges = zip(earliest.tolist(), marks[1:].tolist(), strict=True)
    return np.array([first + np.argmax(pauses[first : last + 1]) for first, last in ranges], np.int64)
