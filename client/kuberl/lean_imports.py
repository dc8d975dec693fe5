"""For commands that only read a job, whose time is nearly all spent importing pydantic and building the models."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

_PLUGIN_LOADER = "pydantic.plugin._loader"


class _NoPlugins(ModuleType):
    """PYDANTIC_DISABLE_PLUGINS would still import importlib.metadata, and with it email, socket and zipfile."""

    def get_plugins(self) -> tuple[()]:
        return ()

    def __getattr__(self, name: str) -> Any:
        """The module is private, so a later pydantic may want more of it, and then gets the real one."""
        if name.startswith("__"):  # the import system asks for __path__
            raise AttributeError(name)
        self.leave()
        return getattr(import_module(self.__name__), name)

    def leave(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


@contextmanager
def lean_imports() -> Iterator[None]:
    """With no search for pydantic's plugins, nor for garbage, of which there is little."""
    sys.modules.setdefault(_PLUGIN_LOADER, no_plugins := _NoPlugins(_PLUGIN_LOADER))
    gc.disable()
    try:
        yield
    finally:
        no_plugins.leave()
        gc.freeze()  # or the collection at exit would go through it all
        gc.enable()
