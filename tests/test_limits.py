"""The limits on what is parsed are tried under a cap on memory and time."""

import subprocess
import sys

import pytest

from tests import samples
from tests.damage import only_in_long_runs


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
@pytest.mark.parametrize("side", ["past", pytest.param("at", marks=only_in_long_runs)])
def test_input_is_read_at_its_limit_and_refused_past_it(tmp_path, side):
    words = [sys.executable, "-m", "tests.limits", tmp_path, side]
    done = subprocess.run(words, cwd=samples.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
