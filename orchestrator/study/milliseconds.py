"""A short time in a study: a number of milliseconds, or text such as `5ms` or `0.2 s`."""

import math
import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

_TEXT = r"^\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*(ms|s)?\s*$"


def _parse(value: Any) -> float:
    if match := re.match(_TEXT, str(value)):
        # Decimal, so that 1.001s is exactly 1001ms, and a sweep resumes with either.
        milliseconds = float(Decimal(match[1]) * (1000 if match[2] == "s" else 1))
        if 0 < milliseconds < math.inf:
            return milliseconds
    raise ValueError(
        "should be a time above zero: a number of milliseconds, or text such as 5ms or 0.2s "
        f"(got {value!r:.80})."
    )


_FORMS = [{"type": "number", "exclusiveMinimum": 0}, {"type": "string", "pattern": _TEXT}]
Milliseconds = Annotated[float, BeforeValidator(_parse), WithJsonSchema({"anyOf": _FORMS})]
