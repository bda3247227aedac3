from itertools import combinations

import pytest

from nbnn.training.step.timetable import Pass, Timetable


def spelled_out(stretches):
    return [("T" if batch.training else "v") + str(batch.rows) for batch, count in stretches for _ in range(count)]


@pytest.mark.parametrize(
    ("rows", "validation_rows", "steps", "expected"),
    [
        (10, 5, 6, "T4 T4 T2 v3 v2 T4 T4 T2 v3 v2"),
        (10, 3, 7, "T4 T4 T2 v3 T4 T4 T2 v3 T4 v3"),
        (8, 0, 7, "T4 T4 T4 T4 T4 T4 T4"),
        (5, 0, 5, "T4 T1 T4 T1 T4"),
        (12, 6, 2, "T4 T4 v3 v3"),
    ],
)
def test_every_cut_of_a_run_plays_the_same_batches(rows, validation_rows, steps, expected):
    timetable, batches = Timetable(Pass(True, rows, 4), Pass(False, validation_rows, 3), steps), expected.split()

    assert timetable.end == len(batches)
    for start, stop in combinations(range(len(batches) + 3), 2):
        assert spelled_out(timetable.between(start, stop)) == batches[start:stop]
    for position in range(len(batches) + 1):
        trained = [int(batch[1]) for batch in batches[:position] if batch[0] == "T"]
        assert timetable.step_at(position) == len(trained)
        assert timetable.rows_before(len(trained)) == sum(trained)
