import sys

from sidflow.flows.cli import main

sys.exit(main())
