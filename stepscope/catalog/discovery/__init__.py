"""What a folder or a repository holds."""
