"""Our own forward passes, in torch, for the architectures that no library runs faithfully."""
