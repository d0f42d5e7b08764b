import sys

from jaxopt_hw.cli.main import main

sys.exit(main())
