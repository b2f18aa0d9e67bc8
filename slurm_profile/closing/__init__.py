"""What the wrapper does once its recording is stored: print a verdict, and send a mail."""
