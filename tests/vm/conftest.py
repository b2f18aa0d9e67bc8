import os
import tempfile
from pathlib import Path

import pytest

from support import require


@pytest.fixture(scope="module")
def installed():
    guest = os.environ.get("PROFJOB_TEST_GUEST")
    require(guest, "these make cgroups and units, so they run only in the guest of `make test-vm`")
    root = Path(tempfile.mkdtemp())
    root.chmod(0o755)
    (root / "venv").symlink_to(os.environ["PROFJOB_TEST_INSTALLED"])
    return root


@pytest.fixture
def ada(campus):
    return campus.user("nobody")
