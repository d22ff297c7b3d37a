import pytest

from harness.measure.pipeline import Request
from harness.workers.worker import mostly_differ


@pytest.mark.parametrize(
    ("same", "batch_size", "faulty"),
    [
        ("1111 11 1111 11", 4, False),
        ("1100 00 1111 11", 4, False),
        ("1111 11 0001 11", 4, True),
        ("00 11 11 11 11 11", 2, False),
        ("00 00 01 01 01 11", 2, True),
    ],
)
def test_one_faulty_batch_is_caught_and_a_few_tipped_rows_are_not(same, batch_size, faulty):
    request = Request([""] * 6, batch_size, seed=0, seeds=2)
    assert mostly_differ([each == "1" for each in same.replace(" ", "")], request) == faulty
