"""`callboard backup`."""

import argparse
import os

from callboard.storage import database, upkeep
from callboard.surfaces.home import find_home


def main(args: argparse.Namespace) -> int:
    upkeep.backup(find_home(os.environ) / database.FILE, args.file)
    print(f"Wrote {args.file} ({args.file.stat().st_size:,} bytes).")
    return 0
