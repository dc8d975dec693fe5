"""Every command, field, value, metric, reason and import that a release offered is still offered."""

import pytest

from tests.jobs import ROOT
from tests.surface import PARTS

RELEASES = sorted((ROOT / "tests" / "stored_runs").glob("*/surface"))


@pytest.mark.parametrize("part", PARTS)
def test_nothing_that_a_release_offered_is_gone(part):
    released = {line for release in RELEASES for line in (release / f"{part}.txt").read_text().splitlines()}
    assert released
    gone = sorted(released - set(PARTS[part]()))
    assert not gone, "These were released, so restore them and leave the record as it is:\n" + "\n".join(gone)
