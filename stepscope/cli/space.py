def space() -> None:
    raise NotImplementedError
