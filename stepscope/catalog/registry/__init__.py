"""What the owner wrote."""
