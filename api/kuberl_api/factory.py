"""Something of the user's own, named by where it is."""

from typing import Any

from pydantic import Field

from kuberl_api.base import FactoryPath, Section


class Factory(Section):  # type: ignore[no-redef]  # pydantic's mypy plugin has a `kwargs` of its own
    factory: FactoryPath
    """`module:callable`."""
    kwargs: dict[str, Any] = Field({})
    """Keyword arguments for it."""
