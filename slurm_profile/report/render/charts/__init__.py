"""Charts, for pages and mails. Importing these loads matplotlib."""

import atexit
import os
import shutil
import tempfile

# For a user without a home, matplotlib would fail, or make a folder named `~`.
if "MPLCONFIGDIR" not in os.environ and os.path.expanduser("~") == "~":
    os.environ["MPLCONFIGDIR"] = tempfile.mkdtemp(prefix="profjob-")
    atexit.register(shutil.rmtree, os.environ["MPLCONFIGDIR"], ignore_errors=True)
