"""A CUDA device that is not there. Its tensors say `cuda:0`, and the processor does their sums.

PyTorch's own autocast rules for CUDA and every branch on the device then run without a card.
Kernels, real memory use and speed are beyond it. `plug_in` cannot be undone, so it needs a
process of its own, and PyTorch's CUDA build.
"""

import ctypes
import sys
import threading
import warnings
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import return_and_correct_aliasing

aten = torch.ops.aten
PRODUCTS = {aten.convolution, aten.convolution_backward, aten.mm, aten.addmm, aten.bmm}
TAKE_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
FACTORIES = (
    *(aten.empty.memory_format, aten.empty_strided.default, aten.eye.default),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step, aten.linspace.default),
)


@dataclass
class Card:
    """What the pretend card is like. A test may change it at any time."""

    has_bfloat16: bool = True
    max_frames: int | None = None
    """A convolution over more runs out of memory."""
    fault: str | None = None
    """What every kernel then fails with."""
    calls: Counter = field(default_factory=Counter)


card = Card()
_kept_alive = []


class CudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        shape = (values.shape, values.stride(), values.storage_offset())
        tensor = cls._make_wrapper_subclass(cls, *shape, dtype=values.dtype, device="cuda:0")
        tensor.on_cpu = values
        return tensor

    def __repr__(self):
        return f"CudaTensor({self.on_cpu!r})"

    def tolist(self):
        return self.on_cpu.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.on_cpu.numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs, family = kwargs or {}, operator.overloadpacket
        card.calls[family] += 1
        _fail_as_cuda_would(operator, args, kwargs)
        given, options = pytree.tree_map_only(cls, lambda each: each.on_cpu, (args, kwargs))
        target = torch.device(options.get("device") or "cuda").type
        if "device" in options:
            options |= {"device": "cpu", "pin_memory": None}
        result = _computed(operator, given, options)
        if target == "cpu" or result is None:
            return result
        changes_values = operator._schema.is_mutable and torch.Tag.inplace_view not in operator.tags
        if changes_values and isinstance(result, torch.Tensor):
            return kwargs.get("out", args[0])
        result = pytree.tree_map_only(torch.Tensor, cls, result)
        if changes_values:
            return result
        return return_and_correct_aliasing(operator, args, kwargs, result)


def _fail_as_cuda_would(operator, args, kwargs):
    family = operator.overloadpacket
    if family in (aten.copy_, aten._to_copy, aten.detach):
        return
    if card.fault:
        raise RuntimeError(f"CUDA error: {card.fault}\nCompile with TORCH_USE_CUDA_DSA ...")
    if family is aten.convolution and len(args[0]) > (card.max_frames or len(args[0])):
        raise torch.OutOfMemoryError("CUDA out of memory.")
    operands = (args[0], args[2:]) if family in TAKE_CPU_INDICES else (args, kwargs)
    tensors = [each for each in pytree.tree_leaves(operands) if isinstance(each, torch.Tensor)]
    # A single number on the processor may be read, but not written.
    written = tensors[:1] if operator._schema.is_mutable and "out" not in kwargs else []
    if not all(each.is_cuda for each in (*written, *(t for t in tensors if t.ndim))):
        raise RuntimeError(f"{operator} found at least two devices, cuda:0 and cpu")


def _computed(operator, given, options):
    """On the processor, with the rounding that a card's tensor cores would give."""
    family = operator.overloadpacket
    if family in PRODUCTS and given[0].dtype in (torch.float16, torch.bfloat16):
        wide = operator(*pytree.tree_map_only(torch.Tensor, torch.Tensor.float, given), **options)
        return pytree.tree_map_only(torch.Tensor, lambda each: each.to(given[0].dtype), wide)
    if family is aten.convolution and torch.backends.cudnn.allow_tf32:
        given = (*map(_as_tf32, given[:2]), *given[2:])
    # Only CUDA's softmax widens half precision by itself.
    if family in (aten._softmax, aten._log_softmax) and given[2]:
        return operator(given[0].float(), given[1], False)
    if family in (aten._softmax_backward_data, aten._log_softmax_backward_data):
        return operator(*given[:3], given[0].dtype).to(given[3])
    result = operator(*given, **options)
    if family is aten.empty_like and result.is_floating_point():
        result.fill_(torch.nan)  # Memory that nobody set may hold anything.
    return result


def _as_tf32(values):
    mantissa, exponent = torch.frexp(values)
    return torch.ldexp(mantissa.half().to(values.dtype), exponent)


def plug_in():
    torch._C._ensureCUDADeviceGuardSet()
    _answer_for_the_driver()
    _prepare_thread()
    threading.setprofile(_prepare_new_thread)
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.backends.cudnn.enabled = False
    torch.accelerator.is_available = lambda: False
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_name": lambda *_: "pretend card",
        "is_bf16_supported": lambda including_emulation=True: (
            including_emulation or card.has_bfloat16
        ),
        "is_current_stream_capturing": lambda: False,
        "get_rng_state": lambda *_: torch.get_rng_state(),
        "set_rng_state": lambda state, *_: torch.set_rng_state(state),
        "_lazy_init": lambda: None,
    }
    vars(torch.cuda).update(answers)

    kernels = torch.library.Library("aten", "IMPL")
    _kept_alive.append(kernels)
    with warnings.catch_warnings(action="ignore"):  # That kernels are being replaced.
        for factory in FACTORIES:
            kernels.impl(factory, partial(_made, factory), "CUDA")
        kernels.impl("scaled_dot_product_attention", _attention, "AutogradCUDA")


def _made(factory, *args, **options):
    return CudaTensor(factory(*args, **options | {"device": "cpu", "pin_memory": None}))


def _attention(*args, **options):
    """PyTorch would ask the driver which kernel to use."""
    return aten._scaled_dot_product_attention_math(*args, **options)[0]


def _prepare_thread():
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)


def _prepare_new_thread(*_):
    sys.setprofile(None)
    _prepare_thread()


def _answer_for_the_driver():
    """Autograd asks, in C++, whether the card has a context. No Python name can answer that.

    So PyTorch's CUDA hooks get a copy of their table of virtual methods, in which
    `hasPrimaryContext` (ATen/detail/AcceleratorHooksInterface.h) says no. If a new PyTorch
    crashes here, count that method's place in the header again.
    """
    header, has_primary_context, methods = 2, 4, 120
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
    get_hooks = library["_ZN2at6detail12getCUDAHooksEv"]
    get_hooks.restype = ctypes.c_void_p
    table_pointer = ctypes.c_void_p.from_address(get_hooks())
    before = header * ctypes.sizeof(ctypes.c_void_p)
    table = (ctypes.c_void_p * methods)()
    ctypes.memmove(table, table_pointer.value - before, ctypes.sizeof(table))
    no = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_int8)(lambda *_: False)
    table[header + has_primary_context] = ctypes.cast(no, ctypes.c_void_p)
    table_pointer.value = ctypes.addressof(table) + before
    _kept_alive.extend((table, no))
