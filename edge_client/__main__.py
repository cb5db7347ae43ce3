"""`python -P -m edge_client BUNDLE...` runs the clients of these bundle folders."""

import sys
from pathlib import Path

from mfl_base.process import leave, run_part, use_one_blas_thread

if __name__ == "__main__":
    use_one_blas_thread()
    from edge_client.startup import run_clients

    leave(run_part(lambda: run_clients([Path(each) for each in sys.argv[1:]])))
