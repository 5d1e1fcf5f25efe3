import threading
from itertools import count

import pytest

from gazesim.threads import in_background, prefetch


def test_prefetch_reads_ahead_but_only_so_far():
    source = count()
    items = prefetch(source, depth=3)
    assert [next(items), next(items)] == [0, 1]
    items.close()
    assert next(source) <= 5


def test_a_reading_error_arrives_after_the_items_before_it():
    seen = []
    with pytest.raises(ZeroDivisionError):
        for item in prefetch(6 // divisor for divisor in (3, 2, 0)):
            seen.append(item)
    assert seen == [2, 3]


def test_background_work_runs_in_order_elsewhere_and_its_last_error_is_raised():
    done = []
    with (
        pytest.raises(ZeroDivisionError),
        in_background(lambda n: done.append((6 // n, threading.get_ident()))) as submit,
    ):
        for divisor in (3, 2, 0):
            submit(divisor)
    assert [value for value, _ in done] == [2, 3]
    assert done[0][1] != threading.get_ident()
