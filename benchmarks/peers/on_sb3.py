from statistics import mean

import gymnasium
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

ZOO_STEPS = 100_000


class Batched(VecEnv):
    """Gymnasium's batched CartPole behind SB3's interface. For speed only: reset steps stay in the data."""

    def __init__(self, count):
        self.envs = gymnasium.make_vec("CartPole-v1", count, vectorization_mode="vector_entry_point")
        super().__init__(count, self.envs.single_observation_space, self.envs.single_action_space)

    def reset(self):
        return self.envs.reset()[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        obs, reward, terminated, truncated, _ = self.envs.step(self.actions)
        return obs, reward, terminated | truncated, [{} for _ in range(self.num_envs)]

    def get_attr(self, *args, **kwargs):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


def _zoo(ppo, seed):
    """The RL Baselines3 Zoo's CartPole-v1 entry. Its schedules reach zero at 100,000 steps, and stay there."""

    def falling(start):
        return lambda _: start * max(1 - model.num_timesteps / ZOO_STEPS, 1e-6)

    model = ppo("MlpPolicy", make_vec_env("CartPole-v1", 8, seed), seed=seed, _init_setup_model=False)
    vars(model).update(n_steps=32, batch_size=256, n_epochs=20, gamma=0.98, gae_lambda=0.8)
    vars(model).update(learning_rate=falling(1e-3), clip_range=falling(0.2))
    model._setup_model()
    return model


def build(workload, workers, seed, ppo=PPO, sac=SAC):
    if workload == "sac":
        model = sac("MlpPolicy", "Pendulum-v1", learning_starts=500)
        return lambda: (model.learn(100, reset_num_timesteps=False)._n_updates, None)
    if workload == "target":
        model = _zoo(ppo, seed)
    else:
        envs = Batched(64) if workload == "ppo-batched" else make_vec_env("CartPole-v1", 64)
        model = ppo("MlpPolicy", envs, n_steps=128, batch_size=2048, n_epochs=4)

    def advance():
        model.learn(model.n_steps * model.n_envs, reset_num_timesteps=False)
        returns = [episode["r"] for episode in model.ep_info_buffer]
        return model.num_timesteps, mean(returns) if len(returns) == 100 else None

    return advance
