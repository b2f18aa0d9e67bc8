"""List a folder that may be gone or forbidden."""

import os


def list_folder(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []
