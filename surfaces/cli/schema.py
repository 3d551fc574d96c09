"""`callboard schema`."""

import argparse
import json

from callboard.surfaces.protocol.schema import schema


def main(_: argparse.Namespace) -> int:
    print(json.dumps(schema(), indent=2))
    return 0
