from contextlib import AbstractContextManager
from typing import Any

def quiet_trials() -> AbstractContextManager[Any]: ...
