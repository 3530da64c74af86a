"""One worker process, from both sides. Every worker imports this file, so it stays empty."""
