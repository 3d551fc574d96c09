import sys

from callboard.surfaces.cli import main

sys.exit(main())
