"""search.py KEYS: find the least hash among this task's part of the keys."""

import hashlib
import sys

from shard import own_part

keys = own_part(range(int(sys.argv[1])))
print(min(hashlib.pbkdf2_hmac("sha256", b"%d" % key, b"salt", 5000) for key in keys).hex())
