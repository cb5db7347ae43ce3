"""`python -P -m deploy.process STATE_FOLDER` is the host process of a run."""

import gc
import signal
import sys
from pathlib import Path

from mfl_base.process import INTERRUPTED, leave, use_one_blas_thread

if __name__ == "__main__":
    signal.signal(signal.SIGINT, lambda *_: leave(INTERRUPTED))
    use_one_blas_thread()
    gc.disable()  # importing torch makes little garbage, and looking for it takes long
    from deploy.process.host import host

    leave(host(Path(sys.argv[1])))
