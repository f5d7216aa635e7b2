import pytest

from multibio import conformance_checks


@pytest.mark.parametrize("check", conformance_checks("multibio_veins"), ids=str)
def test_conformance(check):
    check()
