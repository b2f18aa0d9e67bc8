"""The mailer, which the mail hook starts as `python -m slurm_profile.site.mailer`."""
