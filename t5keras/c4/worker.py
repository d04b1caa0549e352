"""A script that starts a local Beam worker, and ends it when a given process or a given path is gone.

Beam 2.78's own worker prints tracebacks at Ctrl-C, and goes on through its files when the run is killed.
"""

import logging
import os
import signal
import sys
import threading
import time


def _end_with(parent: int, lifeline: str) -> None:
    while os.path.exists(lifeline) and (os.getppid() == parent or os.name != "posix"):
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.disable()  # The run is told of a failure, and reports it.
    threading.Thread(target=_end_with, args=[int(sys.argv[1]), sys.argv[2]], daemon=True).start()
    del sys.path[0]  # This folder, whose modules would hide others of the same name.
    sys.path.append(os.path.abspath(os.path.join(__file__, "../../..")))  # For a checkout, not installed.

    from apache_beam.runners.worker import sdk_worker_main

    sdk_worker_main.main([])
