"""Files from the Hub or a URL to this machine."""
