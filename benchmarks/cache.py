"""The feature cache at full size, on synthetic entries as large as the default backbone's."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from fewforge.backbones import DEFAULT_WIDTHS
from fewforge.backbones.cache import Cache, trim
from fewforge.backbones.encoding import batched
from fewforge.backbones.extraction import FILES_PER_COMMIT
from fewforge.media.near_copies import HASH_BYTES
from fewforge.utils.files import DIGEST_LENGTH, digest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    keys = [digest(number) for number in range(parser.parse_args().files)]
    value = np.random.default_rng(0).bytes(DIGEST_LENGTH + HASH_BYTES + 4 * DEFAULT_WIDTHS[0])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEWFORGE_CACHE"] = folder

        def size() -> int:
            return sum(path.stat().st_size for path in Path(folder).iterdir())

        def write() -> None:
            with Cache("benchmark") as cache:
                for part in batched(keys, FILES_PER_COMMIT):
                    cache.put((key, value) for key in part)

        def look_up() -> None:
            with Cache("benchmark") as cache:
                assert all(cache.get(key) == value for key in keys)

        for job, work in (("write", write), ("look up", look_up), ("trim a full cache", lambda: trim(size() - 1))):
            start = time.process_time()
            work()
            print(f"{job}: {time.process_time() - start:.1f} CPU seconds, leaving {size() / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
