import pytest

from menura.core.progress import format_duration


@pytest.mark.parametrize(("seconds", "text"), [(42, "42 s"), (600, "10 min"), (9_000, "2.5 h")])
def test_a_duration_is_given_in_the_unit_that_suits_it(seconds, text):
    assert format_duration(seconds) == text
