import sys

from eralab.cli import main

sys.exit(main())
