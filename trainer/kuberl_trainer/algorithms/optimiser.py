"""Adam over one flat buffer: one all-reduce, one clip and one fused kernel for each step."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from kuberl_trainer.collectives import Collectives


class FlatAdam(nn.Module):
    """The parameters become views of its buffer, so make it once they are on their device.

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
        self._trained = [parameter for parameter in parameters if parameter.requires_grad]
        self._collectives, self._max_norm, self._epsilon = collectives, max_norm, epsilon
        self._weights = torch.cat([parameter.detach().reshape(-1) for parameter in self._trained])
        views = self._weights.split([parameter.numel() for parameter in self._trained])
        for parameter, view in zip(self._trained, views, strict=True):
            parameter.data = view.view_as(parameter)
        self.register_buffer("first_moment", torch.zeros_like(self._weights))
        self.register_buffer("second_moment", torch.zeros_like(self._weights))
        self.register_buffer("steps", self._weights.new_zeros(()))
        self.register_buffer("learning_rate", self._weights.new_full((), learning_rate))

    def step(self, loss: Tensor) -> Tensor:
        """Descend the mean of the ranks' losses. Gives the gradient's norm before clipping."""
        parts = torch.autograd.grad(loss, self._trained, allow_unused=True, materialize_grads=True)
        gradient = self._collectives.mean(torch.cat([part.reshape(-1) for part in parts]))
        norm: Tensor = torch.linalg.vector_norm(gradient)
        gradient.mul_((self._max_norm / (norm + 1e-6)).clamp_(max=1))
        self.steps.add_(1)
        torch._fused_adam_(
            [self._weights],
            [gradient],
            [self.first_moment],
            [self.second_moment],
            [],
            [self.steps],
            lr=self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
        )
        return norm
