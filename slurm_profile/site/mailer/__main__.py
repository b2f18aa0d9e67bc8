"""Start the mailer. Its arguments are the site's settings file and its folder on the spool."""

import sys

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.site.mailer.program import main

try:
    main(sys.argv[1], sys.argv[2])
except (ProfjobError, OSError) as error:
    sys.exit(f"profjob's mailer can't run: {cause(error)}")
