import sys

from stopgap_harness.cli import main

sys.exit(main())
