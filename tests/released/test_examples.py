"""The examples in a release's README and manual run unchanged today.

They stand for the code that users have written. If one fails, an upgrade would break that code:
mend the package, and leave the example as it is.
"""

import pytest

from tests.released.answers import V0_2_0

PAGES = sorted(V0_2_0.glob("examples/*.md"))


def test_the_releases_pages_are_there():
    assert V0_2_0 / "examples" / "README.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_released_pages_examples_run(page, assert_examples_run):
    assert_examples_run(page)
