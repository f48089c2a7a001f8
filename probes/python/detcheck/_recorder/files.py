"""Notes the files that a run reads and writes, so that detcheck can tell when one run feeds the next."""

import builtins
import io
import os
from functools import partial
from typing import Any

from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.place import Owner, owner_of

_NO_DATA = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/")
_CACHES = ("/__pycache__/", "/.pytest_cache/", "/.triton/")


def is_users_data(path: str) -> bool:
    is_system = path.startswith(_NO_DATA) and not path.startswith("/dev/shm/")
    return not is_system and owner_of(path) is Owner.USER and not any(cache in path for cache in _CACHES)


class Files:
    def __init__(self, hooks: Hooks) -> None:
        self.read: set[str] = set()
        self.written: set[str] = set()
        # Not an audit hook, which would also be called for each frame that a probe looks at.
        hooks.replace(builtins, "open", hooks.wrap(io, "open", self._open))
        hooks.wrap(os, "replace", self._move)
        hooks.wrap(os, "rename", self._move)
        hooks.when_imported("safetensors.torch", partial(self._watch_safetensors, hooks))
        if "DETCHECK_FILE_SOCKET" in os.environ:
            hooks.when_imported("safetensors", lambda own: hooks.wrap(own, "serialize_file", _save_in_sight))

    def note(self, file: object, *, reads: bool = False, writes: bool = False) -> None:
        if not isinstance(file, (str, bytes, os.PathLike)):
            return
        path = os.path.abspath(os.fsdecode(file))
        if not is_users_data(path):
            return
        if reads and path not in self.written and not path.endswith(".py"):
            self.read.add(path)
        if writes:
            self.written.add(path)

    def _open(self, original: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        opened = original(file, mode, *args, **kwargs)
        self.note(file, reads="r" in mode, writes="r" not in mode or "+" in mode)
        return opened

    def _move(self, original: Function, src: Any, dst: Any, **kwargs: Any) -> None:
        original(src, dst, **kwargs)
        self.note(dst, writes=True)
        old, new = (os.path.abspath(os.fsdecode(path)) for path in (src, dst))
        if os.path.isdir(new):
            inside = [path for path in list(self.written) if path.startswith(old + "/")]
            self.written.update(new + path[len(old) :] for path in inside)

    def _watch_safetensors(self, hooks: Hooks, module: Any) -> None:
        def save(original: Function, tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
            self.note(filename, writes=True)
            return original(tensors, filename, *args, **kwargs)

        def load(original: Function, filename: Any, *args: Any, **kwargs: Any) -> Any:
            self.note(filename, reads=True)
            return original(filename, *args, **kwargs)

        hooks.wrap(module, "save_file", save)
        hooks.wrap(module, "load_file", load)


def _save_in_sight(original: Function, tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
    """safetensors renames by a raw system call, which the preloaded library that guards files cannot see."""
    draft = f"{os.fsdecode(filename)}.{os.getpid()}.part"
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT))
    try:
        original(tensors, draft, *args, **kwargs)
    except BaseException:
        os.unlink(draft)
        raise
    os.replace(draft, filename)
