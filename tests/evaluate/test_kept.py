import sys
from concurrent.futures import ThreadPoolExecutor

from stepscope.interface.kept import Kept


def test_a_thing_is_not_gone_while_another_request_reads_it():
    kept = Kept[str]("It is gone.", most=4, most_each=2)
    key, usual = kept.add("mine", "visitor"), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            found = list(threads.map(lambda _: {kept.get(key) for _ in range(50_000)}, range(4)))
    finally:
        sys.setswitchinterval(usual)
    assert found == [{"mine"}] * 4
