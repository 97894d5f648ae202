"""Run as a file by `python -I -S`, so that nothing of the user's is imported."""

import os
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    from rallypoint_supervisor.supervisor import main

    sys.exit(main(sys.argv[1:]))
