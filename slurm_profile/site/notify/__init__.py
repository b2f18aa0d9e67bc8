"""Mails that nobody has asked for: warnings of idle jobs, and weekly digests."""
