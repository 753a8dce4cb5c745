"""Entry point. Started by path with `python -I -S`, so that nothing of the tested environment loads."""

import gc
import os
import sys


def main() -> None:
    gc.set_threshold(50_000)  # most of its life is spent importing, which makes no garbage
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    if sys.argv[1:2] == ["rank"]:
        from nox_stages_agent.supervisor.rank_parent import serve_rank

        serve_rank(sys.argv[2])
    else:
        from nox_stages_agent.supervisor.main import serve_nox

        if sys.argv[1:2] == ["stage"]:
            __import__("nox_stages_agent.supervisor.launches")
        serve_nox()
    # Threads may still be reading pipes that will never close.
    os._exit(0)


if __name__ == "__main__":
    main()
