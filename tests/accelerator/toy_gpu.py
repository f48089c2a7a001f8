"""A device, "toy", that runs on the CPU's kernels and has the habits of a CUDA GPU.

- Autograd gives it a thread of its own.
- A copy to the host with `non_blocking=True` arrives only once the host has waited. `waits` counts those.
- It has its own generator, and its recurrent layer has cuDNN's hidden state.
- A graph can be captured, during which nothing runs, and a wait raises.
- A forked child cannot use it.
- Some kernels race, and a benchmarked convolution differs from one process to the next.
- It has a driver and a CUPTI, in `driver.cpp`, and takes the real NVRTC's output.
"""

import contextlib
import ctypes
import itertools
import os
import types
import weakref
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
DRIVER = ctypes.PyDLL(Path(__file__).parents[2] / "build/tests/accelerator/libcuda.so.1")
CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
OWNER = os.getpid()
waits = 0
has_driver = True
_unfinished = []
_captured = None
_races = itertools.count(OWNER % 1000)


class _Library(ctypes.CDLL):
    def __new__(cls, name, *args, **kwargs):
        is_nvidias = "libcuda.so" in str(name) or "libcupti" in str(name)
        if is_nvidias and not has_driver:
            raise OSError(f"{name}: cannot open shared object file")
        return DRIVER if is_nvidias else super().__new__(cls)


ctypes.CDLL = _Library


def _use():
    if os.getpid() != OWNER:
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")


def synchronize(_device=None):
    global waits
    _use()
    if _captured is not None:
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
    waits += 1
    while _unfinished:
        _unfinished.pop(0)()


class Generator:
    device = torch.device("cuda", 0)

    def __init__(self, state):
        self.state, self.keeps_rnn_state = state, False

    def get_state(self):
        _use()
        if _captured is not None:
            raise RuntimeError("Cannot call CUDAGeneratorImpl::current_seed during CUDA graph capture")
        return self.state.get_state()

    def set_state(self, state):
        self.keeps_rnn_state = False
        self.state.set_state(state)

    def initial_seed(self):
        return self.state.initial_seed()

    def clone_state(self):
        return Generator(self.state.clone_state())

    def graphsafe_get_state(self):
        return Generator(self.state)

    def graphsafe_set_state(self, other):
        self.state = other.state


def _properties(_device=None):
    _use()
    return types.SimpleNamespace(name="Toy", major=9, minor=0, multi_processor_count=1)


generator = Generator(torch.Generator())
_stream = types.SimpleNamespace(cuda_stream=0, synchronize=synchronize)
_module = types.ModuleType("toy")
vars(_module).update(
    is_available=lambda: True,
    is_initialized=lambda: True,
    device_count=lambda: 1,
    current_device=lambda: 0,
    _is_in_bad_fork=lambda: os.getpid() != OWNER,
    manual_seed_all=lambda seed: generator.set_state(torch.Generator().manual_seed(seed).get_state()),
    get_rng_state=lambda _device=None: generator.get_state(),
    set_rng_state=lambda state, _device=None: generator.set_state(state),
    get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
    init=_use,
    default_generators=(generator,),
    get_device_properties=_properties,
    current_stream=lambda _device=None: _use() or _stream,
    default_stream=lambda _device=None: _use() or _stream,
    stream=lambda _stream: contextlib.nullcontext(),
    device=lambda _device: contextlib.nullcontext(),
    synchronize=synchronize,
)
_setup_privateuseone_for_python_backend("toy", _module)
DEVICE = torch.device("toy", 0)
torch.backends.cudnn.version = lambda: _use() or 90000


def _place(tensor, storage, like):
    where = (like.storage_offset(), like.shape, like.stride())
    return aten.set_.source_Storage_storage_offset.redispatch(CPU_KEYS, tensor, storage, *where)


def _storage_for(host):
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), DEVICE, host.nbytes())
    storage.host = host
    return storage


def _on_device(value):
    """With the same memory."""
    if not isinstance(value, torch.Tensor):
        return value
    blank = torch._C._acc.create_empty_tensor((0,), value.dtype)
    return _place(blank, _storage_for(value.untyped_storage()), value)


def _on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not isinstance(value, torch.Tensor) or value.is_cpu:
        return value
    return _place(torch.empty(0, dtype=value.dtype), value.untyped_storage().host, value)


def race(tensor):
    """As another order of additions would."""
    return tensor * (1 + next(_races) % 7 * 2.0**-22)


def _is_strict():
    return (
        torch.are_deterministic_algorithms_enabled()
        and not torch.is_deterministic_algorithms_warn_only_enabled()
    )


def _index_add(*args, **kwargs):
    total = torch.index_add(*args, **kwargs)
    return total if torch.are_deterministic_algorithms_enabled() else race(total)


def _without_remedy(op):
    def run(*args, **kwargs):
        if _is_strict():
            raise RuntimeError(f"{op} does not have a deterministic implementation")
        return race(op(*args, **kwargs))

    return run


def _convolution(*args):
    choice = OWNER % 1009 if torch.backends.cudnn.benchmark else 0
    DRIVER.pretend_to_launch(f"algorithm_{choice}".encode())
    return aten.convolution(*args) * (1 + choice * 2.0**-22)


def _convolution_backward(gradient, x, weight, *options):
    return aten.convolution_backward(gradient, x, weight, weight.shape[:1], *options)


def _attention(query, key, value, *_options, **_more):
    out, sums = aten._scaled_dot_product_flash_attention_for_cpu(query, key, value)
    return out, sums, *torch.empty(2, 0), query.shape[2], key.shape[2], *torch.empty(3, 0)


def _flash_backward(gradient, query, key, value, out, sums, *_options, **_more):
    backward = aten._scaled_dot_product_flash_attention_for_cpu_backward
    of_query, *others = backward(gradient, query, key, value, out, sums, 0.0, False)
    return of_query if _is_strict() else race(of_query), *others


def _cudnn_backward(*args, **kwargs):
    return tuple(map(race, _flash_backward(*args, **kwargs)))


def _rnn(x, weights, *options):
    """One product, with dropout from a state that it moves on."""
    state = options[-1]
    state += 1
    mask = (torch.rand(x.shape, generator=torch.Generator().manual_seed(int(state))) < 0.5).float()
    return (x * mask) @ weights[0], torch.zeros(1), torch.zeros(1), mask, weights[0].clone()


def _rnn_backward(x, weights, *options):
    gradient, reserve = options[5], options[-2]
    results = gradient @ weights[0].T * reserve, torch.zeros(1), torch.zeros(1), [(x * reserve).T @ gradient]
    reserve.zero_()
    return results


KERNELS = {
    aten.index_add.default: _index_add,
    aten.convolution_overrideable.default: _convolution,
    aten.convolution_backward_overrideable.default: _convolution_backward,
    aten._scaled_dot_product_flash_attention.default: _attention,
    aten._scaled_dot_product_cudnn_attention.default: _attention,
    aten._scaled_dot_product_flash_attention_backward.default: _flash_backward,
    aten._scaled_dot_product_cudnn_attention_backward.default: _cudnn_backward,
    aten._cudnn_rnn.default: _rnn,
    aten._cudnn_rnn_backward.default: _rnn_backward,
    **{
        op: _without_remedy(op)
        for op in (aten._adaptive_avg_pool2d_backward.default, aten.upsample_bilinear2d_backward.default)
    },
}


@contextlib.contextmanager
def _drawing():
    kept = torch.get_rng_state()
    torch.set_rng_state(generator.state.get_state())
    yield
    generator.state.set_state(torch.get_rng_state())
    torch.set_rng_state(kept)


def _run(op, /, *args, **kwargs):
    _use()
    on_host = tree_map(_on_host, (args, kwargs))

    def work():
        DRIVER.pretend_to_launch(f"{op.__name__.partition('.')[0]}_kernel".encode())
        with _drawing() if torch.Tag.nondeterministic_seeded in op.tags else contextlib.nullcontext():
            return KERNELS.get(op, op)(*on_host[0], **on_host[1])

    changed = {
        id(host): own
        for own, host in zip(tree_leaves((args, kwargs)), tree_leaves(on_host), strict=True)
        if isinstance(own, torch.Tensor)
    }
    if op is aten._local_scalar_dense.default:
        synchronize()
    if _captured is not None:
        return _capture(op, work, args, kwargs)

    def returned(host):
        own = changed.get(id(host))
        if own is not None and own.shape != host.shape:
            _place(own, _storage_for(host.untyped_storage()), host)
        return _on_device(host) if own is None else own

    return tree_map(returned, work())


def _capture(op, work, args, kwargs):
    if op._schema.is_mutable:
        _captured.append(work)
        outs = [kwargs[one.name] for one in op._schema.arguments if one.is_out] or [args[0]]
        return None if not op._schema.returns else outs[0] if len(outs) == 1 else tuple(outs)
    results = work()
    tensors = [one for one in tree_leaves(results) if isinstance(one, torch.Tensor)]
    for tensor in tensors:
        tensor.untyped_storage().fill_(255)
    _captured.append(lambda: [old.copy_(new) for old, new in zip(tensors, tree_leaves(work()), strict=False)])
    return tree_map(_on_device, results)


def _copy(source, target, non_blocking=False):
    _use()
    values, into = _on_host(source).resolve_conj(), _on_host(target)
    if target.is_cpu and non_blocking:
        values = values.clone()
        into.fill_(next(_races))
        _unfinished.append(lambda: _below_modes(into.copy_, values))
    elif _captured is not None and not target.is_cpu:
        _captured.append(lambda: into.copy_(values))
    else:
        if target.is_cpu:
            synchronize()
        into.copy_(values)
    return target


def _below_modes(function, *args):
    with torch._C._DisableTorchDispatch(), torch.no_grad():
        return function(*args)


def _to_copy(source, *, dtype=None, device=None, non_blocking=False, **_options):
    target = torch.empty_like(source, dtype=dtype, device=device or source.device)
    target.untyped_storage().is_pinned_by_toy = non_blocking
    return _copy(source, target, non_blocking)


def _resize(tensor, size, **options):
    host = _on_host(tensor).resize_(size, **options)
    return _place(tensor, _storage_for(host.untyped_storage()), host)


def _choose_attention(query, key, value, *_options, **_more):
    if torch.backends.cuda.cudnn_sdp_enabled():
        return aten._scaled_dot_product_cudnn_attention(query, key, value, None, True)[0]
    return aten._scaled_dot_product_flash_attention(query, key, value)[0]


def _run_by_name(name, /, *args, **kwargs):
    base, _, overload = name.partition(".")
    op = getattr(getattr(aten, base), overload or "default")
    if op.is_view or torch.Tag.inplace_view in op.tags or base == "is_set_to":
        return op.redispatch(CPU_KEYS, *args, **kwargs)
    return _run(op, *args, **kwargs)


# A fallback in Python cannot be reached while a dispatch mode is set aside, so each op gets a kernel.
_names = [*torch._C._dispatch_get_registrations_for_dispatch_key("CPU"), *(op.name() for op in KERNELS)]
_kernels = {name[6:]: partial(_run_by_name, name[6:]) for name in _names if name.startswith("aten::")}
_own = torch.library.Library("aten", "IMPL")
for _name, _kernel in {**_kernels, "_copy_from": _copy, "_to_copy": _to_copy, "resize_": _resize}.items():
    _own.impl(_name, _kernel, "PrivateUse1")
# The probe would take its frame for the user's.
_choose_attention.__code__ = _choose_attention.__code__.replace(co_filename="<attention>")
_own.impl("scaled_dot_product_attention", _choose_attention, "AutogradPrivateUse1")
for _finalizer in weakref.finalize._registry:
    _finalizer.atexit = False  # A real device is still there when the probe finishes.
torch.Tensor.is_pinned = lambda tensor: getattr(tensor.untyped_storage(), "is_pinned_by_toy", False)

_dropout_state = []


def lstm(x, weight):
    """Like cuDNN's, it seeds its dropout anew whenever the generator's state has been set."""
    if not generator.keeps_rnn_state:
        _dropout_state[:] = [torch.empty(1, dtype=torch.int64, device=DEVICE).random_(1000)]
        generator.keeps_rnn_state = True
    hidden = torch.zeros(1, device=DEVICE)
    options = (2, 1, 0, 1, False, 0.5, True, False, [], _dropout_state[0])
    return aten._cudnn_rnn(x, [weight], 1, None, hidden, hidden, *options)[0]


def _begin_capture(graph, *_args, **_kwargs):
    global _captured
    _captured = graph.work = []


def _end_capture(_graph):
    global _captured
    _captured = None


torch._C._CUDAGraph.capture_begin = _begin_capture
torch._C._CUDAGraph.capture_end = torch._C._CUDAGraph.capture_end_pre = _end_capture
for _name in ("capture_end_post", "instantiate", "_get_rng_state_buffers", "_has_graph_exec"):
    setattr(torch._C._CUDAGraph, _name, lambda _graph: None)
torch._C._CUDAGraph.replay = lambda graph: [_below_modes(work) for work in graph.work]


@contextlib.contextmanager
def capturing():
    graph = torch.cuda.CUDAGraph.__new__(torch.cuda.CUDAGraph)
    with mock.patch("torch.cuda.current_device", return_value=0):
        graph.capture_begin()
        yield graph
        graph.capture_end()


def take_reference_kernels():
    """Its memory is the host's, so the CPU's will do."""
    from detcheck._adapters.torch.kernels import engine

    engine.KINDS["toy"] = engine.Cpu()
