from tests.measure.conftest import compare, machine

__all__ = ["compare", "machine"]
