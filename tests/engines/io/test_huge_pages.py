import io
import itertools
import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from engines.io import huge_pages


class Noting(io.BytesIO):
    def __init__(self):
        super().__init__()
        self.sizes = []

    def write(self, data):
        self.sizes.append(len(data))
        return super().write(data)


@given(st.lists(st.integers(0, 3) | st.integers(0, 5_000_000), min_size=1, max_size=5))
def test_writes_end_where_huge_pages_do(sizes):
    header, *pieces = (random.Random(size).randbytes(size) for size in sizes)
    file = Noting()
    file.write(header)
    huge_pages.write(file, (np.frombuffer(piece, np.uint8).data for piece in pieces))
    assert file.getvalue() == header + b"".join(pieces)
    assert not any(end % huge_pages.SIZE for end in list(itertools.accumulate(file.sizes))[1:-1])
