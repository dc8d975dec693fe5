"""A subclass of PPO with a policy, a network and an optimiser of its own."""

from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.algorithms.ppo import PPO
from kuberl_trainer.models.actor_critic import Actor
from kuberl_trainer.models.layers import MLP


class GentleActor(Actor):
    def act(self, obs, state, first, explore):
        act = super().act(obs, state, first, explore)
        return act if explore else act._replace(action=act.action / 2)


class PredictingPPO(PPO):
    """Also learns to predict its own actions."""

    def __init__(self, settings, setup, weight):
        super().__init__(settings, setup)
        self.weight = weight
        self.predictor = MLP(setup.spaces.inputs[0].size, [8, 8], setup.spaces.continuous, "tanh", 1.0).to(setup.device)
        self.predictor_optimiser = FlatAdam(self.predictor.parameters(), self.collectives, 0.01, 10.0)

    @classmethod
    def make_policy(cls, settings, model, spaces):
        return GentleActor(spaces, model)

    def losses(self, batch, chosen):
        obs, action = batch.steps_of(chosen)
        error = self.weight * (self.predictor(obs["obs"]) - action).square().mean()
        self.predictor_optimiser.step(error)
        loss, numbers = super().losses(batch, chosen)
        return loss, numbers | {"prediction_loss": error.detach()}
