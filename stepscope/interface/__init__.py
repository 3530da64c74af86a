"""What the page, the API and the commands share, for the features to build on."""
