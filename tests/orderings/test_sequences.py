"""No turn is lost and nothing leaks, whatever order things happen in."""

import pytest

from tests.support.sequences import Sequence
from tests.support.staged_runs import WAYS

pytestmark = pytest.mark.slow

# Under a plain saver: two erasures of one thread, and a refused run between two that overlap.
RARE_ORDERS = [577, 867, 607]
# Runs that overlap after a run from an old checkpoint has paused.
RARE_ORDERS += [1445, 1561, 1920, 1955]
# Under a plain saver, a run that starts from the input of one that hasn't reached its model.
RARE_ORDERS += [5167]


@pytest.mark.parametrize("seed", [*range(2 * len(WAYS)), *RARE_ORDERS])
def test_a_random_sequence_keeps_every_promise(database, seed):
    Sequence(seed, database).play()
