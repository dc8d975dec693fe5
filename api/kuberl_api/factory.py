"""A reference to a callable in the user's code."""

from typing import Any

from pydantic import Field

from kuberl_api.base import FactoryPath, Section


class Factory(Section):  # type: ignore[no-redef]  # pydantic's mypy plugin has a `kwargs` of its own
    """A callable in your own code, and the keyword arguments to call it with."""

    factory: FactoryPath
    """The callable, written as `module:callable`."""
    kwargs: dict[str, Any] = Field({})
    """Keyword arguments for the callable."""
