"""The checkpoints of a run, with no model and no device."""

import numpy as np

from nbnn.training.step import checkpoints
from nbnn.training.step.checkpoints import Checkpoint, Checkpoints


def kept_after(steps, state=None, best=None, jumps=()):
    kept = Checkpoints([])
    kept.best_step = best
    for step in steps:
        kept.add(Checkpoint(step, {}, state))
        if step in jumps:
            kept.add(Checkpoint(step, {}, state, is_jump=True))
    return kept


def steps_of(listed):
    return [each.step for each in listed]


def test_they_thin_out_evenly_and_keep_both_ends():
    steps = steps_of(kept_after(range(1000)).kept)

    assert (len(steps), steps[0], steps[-2:]) == (64, 0, [998, 999])
    assert np.diff(steps).max() <= 2 * 1000 / 62


def test_heavy_ones_go_down_to_four_with_the_best_among_them(monkeypatch):
    monkeypatch.setattr(checkpoints, "MOST_BYTES", 100)

    assert steps_of(kept_after(range(50), [np.zeros(100)], best=17).kept) == [0, 17, 48, 49]


def test_weights_that_were_put_in_lead_to_later_steps_but_not_to_their_own():
    kept = kept_after([0, 5, 9], jumps=[5])

    assert [kept.leading_to(step)[-1].is_jump for step in (5, 6, 9)] == [False, True, False]
    assert [(each.step, each.is_jump) for each in kept.needed_for(9)] == [(0, False), (5, True)]
