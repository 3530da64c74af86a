"""The interface for visitors: the page, and the routes that feed it. Its markup and scripts are in assets/page."""
