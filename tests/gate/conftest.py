from tests.measure.conftest import machine

__all__ = ["machine"]
