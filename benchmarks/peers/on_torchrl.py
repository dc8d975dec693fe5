"""PPO from TorchRL's collector, GAE and loss, on Gymnasium's batched CartPole."""

import gymnasium
import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

COUNT = 64


class Batched(EnvBase):
    """For speed only, as for Stable-Baselines3: the environments reset themselves, and those steps stay in the data."""

    def __init__(self):
        super().__init__(batch_size=[COUNT])
        self.envs = gymnasium.make_vec("CartPole-v1", COUNT, vectorization_mode="vector_entry_point")
        self.observation_spec = Composite(observation=Unbounded((COUNT, 4)), shape=[COUNT])
        self.action_spec, self.reward_spec = Categorical(2, (COUNT,)), Unbounded((COUNT, 1))
        self.obs = torch.from_numpy(self.envs.reset()[0])

    def _reset(self, tensordict):
        return self.observation_spec.zero().set("observation", self.obs)

    def _step(self, tensordict):
        self.obs, reward, terminated, truncated = map(
            torch.from_numpy, self.envs.step(tensordict["action"].numpy())[:4]
        )
        done = (terminated | truncated)[:, None]
        return self._reset(None).update({"reward": reward[:, None].float(), "done": done, "terminated": done})

    def _set_seed(self, seed):
        self.envs.reset(seed=seed)


def build(workload, workers, seed):
    logits = TensorDictModule(MLP(4, 2, num_cells=[64, 64]), ["observation"], ["logits"])
    actor = ProbabilisticActor(
        logits, ["logits"], distribution_class=torch.distributions.Categorical, return_log_prob=True
    )
    critic = ValueOperator(MLP(4, 1, num_cells=[64, 64]), ["observation"])
    batches = iter(Collector(Batched(), actor, frames_per_batch=8192, total_frames=-1))
    advantages = GAE(gamma=0.99, lmbda=0.95, value_network=critic)
    losses = ClipPPOLoss(actor, critic, entropy_bonus=False, normalize_advantage=True, loss_critic_type="l2")
    optimiser, steps = torch.optim.Adam(losses.parameters(), 3e-4, fused=True), 0

    def advance():
        nonlocal steps
        with torch.no_grad():
            batch = advantages(next(batches)).reshape(-1)
        for _ in range(4):
            for rows in torch.randperm(8192).split(2048):
                loss = losses(batch[rows])
                optimiser.zero_grad()
                (loss["loss_objective"] + loss["loss_critic"]).backward()
                torch.nn.utils.clip_grad_norm_(losses.parameters(), 0.5)
                optimiser.step()
        steps += 8192
        return steps, None

    return advance
