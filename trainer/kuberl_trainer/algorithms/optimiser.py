"""Adam over one flat buffer: one all-reduce, one clip and one fused kernel for each step."""

from collections.abc import Iterable, Sequence
from math import ceil, log

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from kuberl_trainer.hardware.collectives import Collectives
from kuberl_trainer.hardware.devices import HOST
from kuberl_trainer.hardware.torch_private import ADAM_BETAS, fused_adam
from kuberl_trainer.hardware.tracing import is_tracing

_MOST_JOINED_AT_ONCE = 2**22  # weights
_GPU_ALIGNMENT_BYTES = 16  # a GPU's fastest kernels, and CUDA graphs, need each tensor to start at a multiple of this


def flattened(parameters: list[nn.Parameter]) -> Tensor:
    """Copy the parameters into one flat buffer, and make each a view of it. On a GPU, padding keeps each aligned."""
    first = parameters[0].detach()
    unit = 1 if first.device == HOST else _GPU_ALIGNMENT_BYTES // first.element_size()
    sizes = [ceil(parameter.numel() / unit) * unit for parameter in parameters]
    weights = first.new_zeros(sum(sizes))
    for parameter, part in zip(parameters, weights.split(sizes), strict=True):
        _move_into(part[: parameter.numel()].view_as(parameter), parameter)
    return weights


def _move_into(view: Tensor, parameter: nn.Parameter) -> None:
    parameter.data = view.copy_(parameter.detach())


def _unpadded_spans(weights: Tensor, views: list[Tensor]) -> list[Tensor]:
    """Return the stretches of the flat buffer that lie between its padding."""
    spans: list[list[int]] = []
    for view in views:
        start = int(view.storage_offset())
        if not spans or spans[-1][1] != start:
            spans.append([start, start])
        spans[-1][1] += view.numel()
    return [weights[start:stop] for start, stop in spans]


class FlatAdam(nn.Module):
    """Adam with gradient clipping. The parameters become views of its buffer, so move them to their device first.

    torch.optim would do the same arithmetic, but building one imports the compiler, which takes seconds.
    """

    first_moment: Tensor
    second_moment: Tensor
    steps: Tensor
    learning_rate: Tensor

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        collectives: Collectives,
        learning_rate: float,
        max_norm: float,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__()
        self.trained = [parameter for parameter in parameters if parameter.requires_grad]
        self._collectives, self._max_norm, self._epsilon = collectives, max_norm, epsilon
        self.weights = flattened(self.trained)
        self._views = [parameter.data for parameter in self.trained]
        self._spans = _unpadded_spans(self.weights, self._views)
        # The gradient and the moments have no padding, so that a checkpoint is the same on every device.
        self._span_sizes = [len(span) for span in self._spans]
        self.register_buffer("first_moment", self.weights.new_zeros(sum(self._span_sizes)))
        self.register_buffer("second_moment", torch.zeros_like(self.first_moment))
        self.register_buffer("steps", self.weights.new_zeros(()))
        self.register_buffer("learning_rate", self.weights.new_full((), learning_rate))

    def step(self, loss: Tensor) -> Tensor:
        """Take a step on the mean of the ranks' losses. Return the gradient's norm before clipping."""
        parts = list(torch.autograd.grad(loss, self.trained, allow_unused=True, materialize_grads=True))
        if self.weights.numel() <= _MOST_JOINED_AT_ONCE or self.weights.device != HOST:
            return self.descend(torch.cat([part.reshape(-1) for part in parts]))
        # The new buffer takes memory only as it is written, and each part is freed once it is copied.
        gradient = torch.empty_like(self.weights)
        for view in reversed(gradient.split([part.numel() for part in parts])):
            view.view_as(parts[-1]).copy_(parts.pop())
        return self.descend(gradient)

    def descend(self, gradient: Tensor) -> Tensor:
        """Like `step`, but apply this rank's flat gradient, which is overwritten.

        It joins the gradients of `trained` in order, without the padding that `weights` has on a GPU.
        """
        gradient = self._collectives.mean(gradient)
        norm: Tensor = torch.linalg.vector_norm(gradient)
        gradient.mul_((self._max_norm / (norm + 1e-6)).clamp_(max=1))
        self.steps.add_(1)
        self._take_back_moved_parameters()
        if is_tracing():
            self._unfused_step(gradient)
        else:
            moments = self._split(self.first_moment), self._split(self.second_moment)
            fused_adam(self._spans, self._split(gradient), *moments, self.steps, self.learning_rate, self._epsilon)
        return norm

    def _unfused_step(self, gradient: Tensor) -> None:
        """The compiler cannot read torch's fused kernel, and makes one of its own from this."""
        first, second = ADAM_BETAS
        self.first_moment.lerp_(gradient, 1 - first)
        self.second_moment.lerp_(gradient.square(), 1 - second)
        first_share, second_share = (-(self.steps * log(beta)).expm1() for beta in ADAM_BETAS)  # 1 - beta ** steps
        deviation = (self.second_moment / second_share).sqrt() + self._epsilon
        change = self.first_moment / deviation * (self.learning_rate / first_share)
        starts = [int(span.storage_offset()) for span in self._spans]
        ends = [*starts[1:], len(self.weights)]
        parts = zip(self._split(change), starts, ends, strict=True)
        self.weights.sub_(torch.cat([pad(part, (0, end - start - len(part))) for part, start, end in parts]))

    def _split(self, flat: Tensor) -> Sequence[Tensor]:
        return flat.split_with_sizes(self._span_sizes) if len(self._spans) > 1 else [flat]

    def _take_back_moved_parameters(self) -> None:
        """A parameter outside the buffer would silently stop learning. An LSTM's `flatten_parameters` moves its own."""
        for parameter, view in zip(self.trained, self._views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                _move_into(view, parameter)


def flat_gradients(loss: Tensor, *optimisers: FlatAdam) -> list[Tensor]:
    """Return the argument of each optimiser's `descend`, from one backward pass."""
    trained = [parameter for each in optimisers for parameter in each.trained]
    parts = iter(torch.autograd.grad(loss, trained, allow_unused=True, materialize_grads=True))
    return [torch.cat([next(parts).reshape(-1) for _ in each.trained]) for each in optimisers]
