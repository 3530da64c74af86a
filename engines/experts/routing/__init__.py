"""Which experts each token goes to, on either runtime."""
