"""The base of every typed section of a study."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from trainables.errors import suggestion


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    # key -> (another key, the values of it under which the first one matters)
    conditions: ClassVar[dict[str, tuple[str, tuple[Any, ...]]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and cls.model_config["extra"] == "forbid":
            known = {field.alias or name for name, field in cls.model_fields.items()}
            problems = [
                f"unknown key '{key}'. {suggestion(str(key), known)}"
                for key in values
                if key not in known
            ]
            if problems:
                raise ValueError(" ".join(problems))
        return values
