"""The agent: one process on each node, which records every job there.

It runs as root, writes only to the node's spool, and publishes as each job's user.
"""
