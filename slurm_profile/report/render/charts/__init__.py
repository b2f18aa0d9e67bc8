"""Charts, for pages and mails. Importing these loads matplotlib."""
