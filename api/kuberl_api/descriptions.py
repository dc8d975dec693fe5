"""Reads the docstring under each field from the source. This is slow, so it is done only on demand."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from textwrap import dedent

from pydantic import BaseModel


@cache
def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Return each field's description, by the field's name in a job file."""
    texts: dict[str, str | None] = {}
    for ancestor in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        try:
            (definition,) = ast.parse(dedent(inspect.getsource(ancestor))).body
        except OSError:  # a class made at run time
            continue
        assert isinstance(definition, ast.ClassDef)
        for statement, below in pairwise([*definition.body, None]):
            match statement, below:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    texts[name] = " ".join(text.split())
    return {field.alias or name: found for name, field in model.model_fields.items() if (found := texts.get(name))}
