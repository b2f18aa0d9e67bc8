import sys

from slurm_profile.cli import main

sys.exit(main())
