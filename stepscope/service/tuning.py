"""The settings that few owners need, and that are therefore only STEPSCOPE_* variables."""

import os

from pydantic import BaseModel, Field, ValidationError

from engines.errors import UserError


class Tuning(BaseModel):
    check: bool = True  # compare each float16 model with float32, once
    max_queue: int = Field(128, ge=1)  # requests in progress; a comparison counts once for each model
    max_per_visitor: int = Field(32, ge=1)
    hang_timeout: float = Field(30, gt=0)  # seconds that a step may take, and as much again for each GB


def read_tuning() -> Tuning:
    given = {name: os.environ.get(f"STEPSCOPE_{name.upper()}") for name in Tuning.model_fields}
    try:
        return Tuning.model_validate({name: value for name, value in given.items() if value})
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"STEPSCOPE_{str(problem['loc'][0]).upper()}: {problem['msg']}.") from None
