import pytest


def slow(*cases):
    """Those cases of a parametrized test that the quick tier leaves out."""
    return [pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.slow) for case in cases]
