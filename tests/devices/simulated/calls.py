"""Above autograd: answers `.device`, `.to`, `.numpy`, `device=` and the like as CUDA would."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tests.devices.simulated.libraries import check_recurrent_layer
from tests.devices.simulated.machine import CPU
from tests.devices.simulated.memory import Label, home, label_of, note_copy, pin, settle, tensors_in

_FROM_HOST_DATA = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
_CUDNN_RNNS = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


class Calls(TorchFunctionMode):
    def __init__(self, machine):
        super().__init__()
        self.machine = machine
        self._answers = {
            Tensor.device.__get__: home,
            Tensor.is_cuda.__get__: lambda tensor: home(tensor) != CPU,
            Tensor.is_cpu.__get__: lambda tensor: home(tensor) == CPU,
            Tensor.numpy: self._numpy,
            Tensor.__array__: lambda tensor, dtype=None: self._numpy(tensor).astype(dtype or tensor.numpy().dtype),
            Tensor.tolist: self._tolist,
            Tensor.to: self._to,
            Tensor.cpu: lambda tensor: self._move(tensor, CPU),
            Tensor.cuda: lambda tensor, device=None: self._move(tensor, machine.resolve(device)),
            Tensor.pin_memory: lambda tensor: pin(tensor.clone()),
            Tensor.is_pinned: lambda tensor: label_of(tensor).pinned,
            Tensor.record_stream: lambda tensor, stream: label_of(tensor).recorded.add(stream),
            torch._C._nn._parse_to: torch._C._nn._parse_to,
            torch.device: torch.device,
        }

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if (answer := self._answers.get(func)) is not None:
            return answer(*args, **kwargs)
        if kwargs.get("pin_memory"):
            return pin(func(*args, **{**kwargs, "pin_memory": False}))
        named = kwargs.get("device") is not None
        if named:
            device, kwargs = self.machine.resolve(kwargs["device"]), {**kwargs, "device": CPU}
        else:
            device = next((place for place in map(home, tensors_in(args)) if place != CPU), CPU)
        # A generator that a dispatch mode was given is a new Python object, which has lost its simulated device.
        generator = None if isinstance(func, torch._ops.OpOverload) else kwargs.get("generator")
        if generator is not None and generator.device.type != device.type:
            raise RuntimeError(f"Expected a '{device.type}' device type for generator but found '{generator.device}'")
        if func in _FROM_HOST_DATA:
            made = func(*args, **kwargs)
            moved = self._move(made.detach(), device)
            return made if home(made) == device else moved.requires_grad_(made.requires_grad)
        thread = self.machine.thread
        outer, thread.making_on = thread.making_on, device
        try:
            result = func(*args, **kwargs)
        finally:
            thread.making_on = outer
        if func in _CUDNN_RNNS and device != CPU:
            check_recurrent_layer(args, result)
        return settle(self.machine, result, device) if named and home(result) != device else result

    def _numpy(self, tensor, force=False):
        if not force and home(tensor) != CPU:
            raise TypeError(f"can't convert {home(tensor)} device type tensor to numpy")
        return self._move(tensor, CPU).numpy(force=force)

    def _tolist(self, tensor):
        if home(tensor) != CPU:
            self.machine.wait("tolist", tensor)
        return tensor.tolist()

    def _to(self, tensor, *target, copy=False, **options):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*target, **options)
        if target and isinstance(target[0], Tensor):
            device = home(target[0])
        cast = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)
        return cast if device is None else self._move(cast, self.machine.resolve(device), non_blocking)

    def _move(self, tensor, device, non_blocking=False):
        if home(tensor) == device:
            return tensor
        note_copy(self.machine, tensor, Label(device), non_blocking)
        return settle(self.machine, tensor.clone(), device)
