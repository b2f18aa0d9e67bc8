"""Get a mail to its readers: addresses, SMTP and sendmail, and the outbox that retries."""
