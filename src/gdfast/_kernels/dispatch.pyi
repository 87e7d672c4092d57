LEVELS: tuple[str, ...]
supported_levels: tuple[str, ...]
level: str
lanes: int
LOSS_KINDS: dict[str, int]
