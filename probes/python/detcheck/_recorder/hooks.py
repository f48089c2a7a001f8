"""Changes to other modules, which can all be taken back."""

from __future__ import annotations

import os
import sys
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import reduce, update_wrapper
from importlib.machinery import ModuleSpec
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any, cast

Function = Callable[..., Any]


def _warn(module: str, error: Exception) -> None:
    warnings.warn(f"detcheck cannot attach to this version of {module}: {error}", stacklevel=1)


def call_after_fork(method: Callable[[], None]) -> None:
    """In the child. Python keeps such a hook for good, so this one does not keep its object alive."""
    reference = weakref.WeakMethod(method)

    def call() -> None:
        if alive := reference():
            alive()

    os.register_at_fork(after_in_child=call)


class Hooks(ExitStack):
    def __init__(self, on_failure: Callable[[str, Exception], None] = _warn) -> None:
        """`on_failure` is told of a module whose callback has raised. The import itself never fails."""
        super().__init__()
        self._on_failure = on_failure

    def replace(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, around: Function) -> Function:
        """Calls `around(original, ...)` in place of a function or method."""
        original = getattr(owner, name)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        is_in_module = isinstance(owner, ModuleType)
        is_unbound = is_in_module and isinstance(original, (BuiltinFunctionType, MethodType))
        own: Any = _Unbound(original, around) if is_unbound else wrapper
        update_wrapper(own, original)
        # Pickle finds a function by these, and the original's may lead to the original.
        if is_in_module:
            own.__module__, own.__qualname__ = owner.__name__, name
        elif isinstance(owner, type):
            own.__module__, own.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
        for supporters in (os.supports_fd, os.supports_dir_fd) if owner is os else ():
            if original in supporters:
                supporters.add(own)
        self.replace(owner, name, own)
        return cast(Function, own)

    def wrap_at(self, place: str, around: Function, then: Function = lambda _wrapper: None) -> None:
        """Of `module:function` or `module:Class.method`, once the module has been imported."""
        module, _, path = place.partition(":")
        *owners, name = path.split(".")
        self.when_imported(module, lambda own: then(self.wrap(reduce(getattr, owners, own), name, around)))

    def when_imported(self, name: str, callback: Callable[[Any], object]) -> None:
        def guarded(module: Any) -> None:
            try:
                callback(module)
            except Exception as error:
                self._on_failure(name, error)

        if name in sys.modules:
            guarded(sys.modules[name])
            return
        finder = _Finder(name, guarded)
        sys.meta_path.insert(0, finder)
        self.callback(sys.meta_path.remove, finder)


class _Unbound:
    """Like a built-in function, it does not turn into a method where a class holds it."""

    __qualname__: str
    autograph_info__ = None  # Nor does TensorFlow rewrite it.

    def __init__(self, original: Function, around: Function) -> None:
        self._original = original
        self._around = around

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._original, *args, **kwargs)

    def __reduce__(self) -> str:
        return self.__qualname__


class _Finder:
    def __init__(self, name: str, callback: Callable[[Any], object]) -> None:
        self._name = name
        self._callback = callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                spec.loader = spec.loader and _Loader(spec.loader, self._callback)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, callback: Callable[[Any], object]) -> None:
        self._loader = loader
        self._callback = callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._callback(module)
