"""Replaces the allocator of NumPy's arrays for a while, through the C interface of NEP 49.

Repro scripts quote this file, so it imports nothing of the farm's.
"""

import contextlib
import ctypes
import importlib
from collections.abc import Callable, Iterator
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_char_p, c_size_t, c_void_p, py_object
from typing import Any

#: Takes a size in bytes. Gives a buffer, and where in it the array starts.
Allocate = Callable[[int], tuple[bytearray, int]]

# The place of PyDataMem_SetHandler in NumPy's table of C functions, which is part of its stable ABI.
_SET_HANDLER = 304
_allocators: list[Allocate] = []
# By address: the memory of each array that NumPy has not freed yet, and the array's size.
_arrays: dict[int, tuple[bytearray, int]] = {}


def _malloc(context: int, size: int) -> int:
    buffer, start = _allocators[-1](size) if _allocators else (bytearray(size + 1), 0)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer)) + start
    _arrays[address] = buffer, size
    return address


def _calloc(context: int, count: int, size: int) -> int:
    ctypes.memset(address := _malloc(context, count * size), 0, count * size)
    return address


def _realloc(context: int, old: int, size: int) -> int:
    address = _malloc(context, size)
    if old in _arrays:
        ctypes.memmove(address, old, min(size, _arrays[old][1]))
        del _arrays[old]
    return address


def _free(context: int, address: int, size: int) -> None:
    _arrays.pop(address, None)


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", c_void_p),
        ("malloc", CFUNCTYPE(c_void_p, c_void_p, c_size_t)),
        ("calloc", CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_size_t)),
        ("realloc", CFUNCTYPE(c_void_p, c_void_p, c_void_p, c_size_t)),
        ("free", CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)),
    )


def _python_api(name: str, *types: Any) -> Any:
    return PYFUNCTYPE(*types)((name, ctypes.pythonapi))


_CAPSULE_NAME = b"mem_handler"
_FUNCTIONS: Any = zip(_Handler._fields_[3:], (_malloc, _calloc, _realloc, _free), strict=True)
_HANDLER = _Handler(b"guard bands", 1, None, *(field[1](function) for field, function in _FUNCTIONS))
# An array may outlive this module, and then still needs the handler to free it.
_python_api("Py_IncRef", None, py_object)((_HANDLER, _CAPSULE_NAME, _arrays))


@contextlib.contextmanager
def numpy_allocating_with(allocate: Allocate) -> Iterator[None]:
    unwrap = _python_api("PyCapsule_GetPointer", ctypes.POINTER(c_void_p), py_object, c_char_p)
    functions = unwrap(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    set_handler = PYFUNCTYPE(py_object, py_object)(functions[_SET_HANDLER])
    capsule = _python_api("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
    _allocators.append(allocate)
    earlier = set_handler(capsule(ctypes.addressof(_HANDLER), _CAPSULE_NAME, None))
    try:
        yield
    finally:
        set_handler(earlier)
        _allocators.pop()
