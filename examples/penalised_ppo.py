"""PPO with a penalty on the KL divergence from the sampling policy, beside its clipping."""

from kuberl_trainer.algorithms.ppo import PPO


class PenalisedPPO(PPO):
    def __init__(self, settings, setup, kl_weight):
        super().__init__(settings, setup)
        self.kl_weight = kl_weight

    def surrogate(self, log_ratio, advantage):
        clipped = super().surrogate(log_ratio, advantage)
        divergence = (log_ratio.exp() - 1 - log_ratio).mean()
        return clipped._replace(loss=clipped.loss + self.kl_weight * divergence)
