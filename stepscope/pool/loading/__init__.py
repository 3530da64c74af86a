"""From a source to a worker that is ready and checked."""
