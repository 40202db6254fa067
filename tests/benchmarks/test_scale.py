import sys

import numpy as np
import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmark reads Linux's units.")
def test_a_peak_is_the_new_process_s_own():
    from benchmarks.scale import in_new_process

    ballast = np.ones(2**26)
    result, peak = in_new_process(abs, -1)
    assert result == 1
    assert 0 < peak < ballast.nbytes / 1e9
