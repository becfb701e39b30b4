"""No turn is lost and nothing leaks, whatever order things happen in."""

import pytest

from tests.support.sequences import Sequence
from tests.support.staged_runs import WAYS, Way

pytestmark = pytest.mark.slow

PLAIN = Way("middleware", "plain")
# Under a plain saver: two erasures of one thread, and a refused run between two that overlap.
RARE_ORDERS = [(577, PLAIN), (867, PLAIN), (607, PLAIN)]
# Runs that overlap after a run from an old checkpoint has paused.
RARE_ORDERS += [(1445, WAYS[5]), (1561, WAYS[1]), (1920, WAYS[0]), (1955, WAYS[5])]
# Under a plain saver, a run that starts from the input of one that hasn't reached its model.
RARE_ORDERS += [(5167, PLAIN)]


@pytest.mark.parametrize(("seed", "way"), [*enumerate(2 * WAYS), *RARE_ORDERS])
def test_a_random_sequence_keeps_every_promise(database, seed, way):
    Sequence(seed, database, way).play()
