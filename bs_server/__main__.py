"""`python -P -m bs_server BUNDLE RUN_FOLDER` runs a base station, from the folder's checkpoint."""

import sys
from pathlib import Path

from mfl_base.process import leave, run_part, use_one_blas_thread

if __name__ == "__main__":
    use_one_blas_thread()
    from bs_server.service import run_station

    leave(run_part(lambda: run_station(Path(sys.argv[1]), Path(sys.argv[2]))))
