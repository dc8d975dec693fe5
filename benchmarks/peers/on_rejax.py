"""rejax compiles gymnax's environment into its training loop, so it cannot train on a Python environment."""

import jax
import rejax

_SETTINGS = {
    "ppo": {
        "env": "CartPole-v1",
        "agent_kwargs": {"hidden_layer_sizes": (64, 64), "activation": "tanh"},
        "normalize_observations": True,
        "num_envs": 64,
        "num_steps": 128,
        "num_epochs": 4,
        "num_minibatches": 4,
    },
    "sac": {
        "env": "Pendulum-v1",
        "hidden_layer_sizes": (256, 256),
        "agent_kwargs": {"activation": "relu"},
        "num_envs": 1,
        "num_epochs": 1,
        "batch_size": 256,
        "fill_buffer": 0,
        "buffer_size": 100_000,
    },
    # The settings that rejax publishes for CartPole.
    "target": {
        "env": "CartPole-v1",
        "agent_kwargs": {"activation": "tanh"},
        "num_envs": 5,
        "num_steps": 100,
        "num_epochs": 5,
        "num_minibatches": 5,
        "learning_rate": 7.5e-4,
        "max_grad_norm": 0.5,
    },
}
_STEPS_IN_A_CALL = {"ppo": 16 * 8192, "sac": 200, "target": 5000}


def build(workload, workers, seed):
    kind, steps = rejax.SAC if workload == "sac" else rejax.PPO, _STEPS_IN_A_CALL[workload]
    trainer = kind.create(total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True, **_SETTINGS[workload])
    if workload != "target":  # rejax reports no training return, so only there does it play episodes
        trainer = trainer.replace(eval_callback=lambda *_: (0, 0))
    state = trainer.init_state(jax.random.PRNGKey(seed))
    # Python numbers in the first state would make the second call compile again.
    state = jax.tree.map(lambda leaf: jax.numpy.array(leaf, jax.numpy.result_type(leaf)), state)
    train = jax.jit(lambda state: trainer.train(train_state=state)).lower(state).compile()

    def advance():
        nonlocal state
        state, (_, returns) = train(state)
        return int(state.global_step), float(returns.mean())

    return advance
