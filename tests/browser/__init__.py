"""Every test that drives Chromium. Only this folder has the `browser` and `page` fixtures."""
