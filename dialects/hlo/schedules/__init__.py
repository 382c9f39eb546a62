"""The schedules that a fusion can have, each with its rules of legality."""

from xhlo.dialects.hlo.schedules import cpu, gpu, shared

__all__ = ["cpu", "gpu", "shared"]
