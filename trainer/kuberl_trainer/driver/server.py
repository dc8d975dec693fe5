"""The read-only HTTP endpoints of a trainer process, and the job's Prometheus metrics."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from threading import Thread
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kuberl_trainer.common.metrics import EPISODE_PREFIX
from kuberl_trainer.driver.status import StatusSnapshot

Pages = dict[str, Callable[[], tuple[str, bytes]]]
READY: Pages = {"/readyz": lambda: ("text/plain", b"ready\n")}
SCORES = {
    "episode_return": "The mean training return, as in status.meanReturn.",
    "rating": "The Elo rating in self-play.",
}
_OF_WHOLE_RUN = ("learner_waiting_ratio", "action_saturation")
MEANS = {
    "episode_length": "Mean steps in an episode that ended in the last report interval.",
    "policy_lag": "Mean versions of the weights between sampling a fragment and training on it, or storing it.",
    "policy_lag_max": "The greatest lag in the last report interval.",
    "learner_waiting_ratio": "The share of ranks' time spent getting fragments. Near 1, more workers help.",
    "target_network_kl": "APPO's KL divergence from its target network.",
    "policy_loss": "The policy's loss.",
    "value_loss": "The value function's loss.",
    "entropy": "The policy's entropy, in nats.",
    "approx_kl": "The estimated KL divergence of the policy from the one that sampled.",
    "clipfrac": "The share of probability ratios outside the clip range.",
    "bounds_loss": "PPO's penalty on action means outside their bounds, before boundsCoefficient.",
    "symmetry_loss": "PPO's mirror loss, before symmetry.lossCoefficient.",
    "target_clipped": "The share of a distributional critic's targets that lie outside its range.",
    "explained_variance": "The share of the value targets' variance that the value function predicts.",
    "gradient_norm": "The gradient's norm before clipping.",
    "q_value": "The mean predicted value of replayed actions.",
    "temperature": "SAC's weight on entropy.",
    "held_out_loss": "The loss of bc on episodes that it never trains on. It is measured every 100 updates.",
    "expectile_loss": "The loss of IQL's value network.",
    "advantage_weight": "The mean weight with which IQL clones an action.",
    "world_model_loss": "DreamerV3's whole world-model loss.",
    "decoder_loss": "DreamerV3's error in reconstructing observations.",
    "reward_loss": "DreamerV3's loss in predicting rewards.",
    "continue_loss": "DreamerV3's loss in predicting terminations.",
    "dynamics_kl": "DreamerV3's KL divergence of its posterior from its prior, in nats.",
    "imagined_return": "DreamerV3's mean lambda-return in imagination.",
    "action_saturation": "The share of sampled continuous actions that are at their bounds.",
    "learning_rate": "The learning rate in force.",
}
TOTALS = {
    "episodes": "Training episodes ended in this attempt.",
    "sampled_steps": "Environment steps taken for training in this attempt.",
    "discarded_steps": "Sampled steps not trained on: surplus, stale, lost with a worker, or left at the end.",
    "environment_seconds": "Time that samplers spent in environments, summed over them.",
    "inference_seconds": "Time that samplers spent choosing and recording actions, summed over them.",
    "update_seconds": "Time that ranks spent on updates, summed over them.",
    "transfer_seconds": "Time that ranks spent sending weights and taking in fragments, summed over them.",
    "waiting_seconds": "Time that ranks spent waiting for fragments, or sampling their own, summed over them.",
}
OF_INFO = {
    "info/": ("environment_info", "The mean of each of environment.infoMetrics."),
    EPISODE_PREFIX: ("episode_metric", "The mean of each of environment.episodeMetrics."),
}
GAME_RATES = {
    "win_rate": ("evaluation_win_ratio", "The share of the latest evaluation's games that were won."),
    "draw_rate": ("evaluation_draw_ratio", "The share of the latest evaluation's games that were drawn."),
    "loss_rate": ("evaluation_loss_ratio", "The share of the latest evaluation's games that were lost."),
}
GPU_USE = {
    "utilization": ("gpu_utilization_ratio", "The share of recent time in which a kernel ran on the rank's GPU."),
    "reserved_bytes": ("gpu_memory_reserved_bytes", "GPU memory that the rank's torch holds."),
    "used_bytes": ("gpu_memory_used_bytes", "Memory in use on the rank's GPU, by any process."),
    "total_bytes": ("gpu_memory_total_bytes", "The memory of the rank's GPU."),
}


def driver_pages(latest: Callable[[], StatusSnapshot]) -> Pages:
    registry = CollectorRegistry()
    registry.register(JobCollector(latest))
    return READY | {
        "/status": lambda: ("application/json", latest().report.model_dump_json(exclude_none=True).encode()),
        "/metrics": lambda: (CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry)),
    }


@contextmanager
def serving(address: str, port: int, pages: Pages) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            page = pages.get(self.path.partition("?")[0])
            kind, body = page() if page else ("text/plain", f"There is only {', '.join(pages)}.\n".encode())
            self.send_response(200 if page else 404)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args: Any) -> None:
            """Probes and scrapes would drown the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        server_bind = TCPServer.server_bind  # HTTPServer's own looks the address up in DNS

        def handle_error(self, *args: Any) -> None:
            """A client that hangs up is no fault of the job's."""

    with Server((address, port), Handler) as server:
        Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class JobCollector(Collector):
    """The job's Prometheus metrics. No label grows with the number of workers."""

    def __init__(self, latest: Callable[[], StatusSnapshot]) -> None:
        self._latest = latest

    def collect(self) -> Iterator[Metric]:
        status = self._latest()
        report = status.report
        counters = [
            ("env_steps", "Environment steps trained on.", report.env_steps),
            ("updates", "Minibatches trained on.", report.updates),
            ("worker_restarts", "Workers replaced after an error in this attempt.", report.worker_restarts),
            *((name, text, status.totals.get(name, 0)) for name, text in TOTALS.items()),
        ]
        gauges: list[tuple[str, str, Any]] = [
            ("attempt", "The attempt, counted from 1.", report.attempt),
            ("rollout_workers", "Rollout workers that are sampling.", report.workers),
            ("learner_ranks", "Learner ranks that have started.", len(report.devices)),
            (
                "all_reduce_bytes_per_second",
                "The all-reduce's speed, measured before training.",
                report.learner and report.learner.all_reduce_bytes_per_second,
            ),
            ("evaluation_return", "The latest evaluation's mean.", report.evaluation and report.evaluation.mean_return),
            (
                "checkpoint_env_steps",
                "Environment steps at the newest stored checkpoint.",
                report.checkpoint and report.checkpoint.env_steps,
            ),
            *((name, text, getattr(report.evaluation, field, None)) for field, (name, text) in GAME_RATES.items()),
        ]
        yield from (CounterMetricFamily(f"kuberl_{name}", text, value) for name, text, value in counters)
        yield from (
            GaugeMetricFamily(f"kuberl_{name}", text, value) for name, text, value in gauges if value is not None
        )
        yield from _policy_gauges(status)
        for prefix, (name, text) in OF_INFO.items():
            by_key = GaugeMetricFamily(f"kuberl_{name}", text, labels=["key"])
            for key, value in status.means.items():
                if key.startswith(prefix):
                    by_key.add_metric([key.removeprefix(prefix)], value)
            yield by_key
        found = GaugeMetricFamily("kuberl_diagnostic", "1, for each of status.diagnostics.", labels=["reason"])
        for each in report.diagnostics:
            found.add_metric([each.reason], 1)
        yield found
        limit = GaugeMetricFamily(
            "kuberl_bottleneck",
            "1, for the part that limits the speed and the setting to change.",
            labels=["part", "setting"],
        )
        if status.bottleneck:
            limit.add_metric(status.bottleneck[:2], 1)
        yield limit
        for field, (name, text) in GPU_USE.items():
            by_rank = GaugeMetricFamily(f"kuberl_{name}", text, labels=["rank"])
            for rank, use in status.gpus.items():
                if (amount := getattr(use, field)) is not None:
                    by_rank.add_metric([str(rank)], amount)
            yield by_rank


def _policy_gauges(status: StatusSnapshot) -> Iterator[Metric]:
    """The gauges that each policy has. They have a `policy` label only in a job that sets `policies`."""
    report, labelled = status.report, status.policy_means is not None
    if status.policy_means is None:
        rating = report.policies[0].rating if report.policies else None
        policies = {"": {**status.means, "episode_return": report.mean_return, "rating": rating}}
    else:
        policies = {
            each.name: {**status.policy_means[each.name], "episode_return": each.mean_return, "rating": each.rating}
            for each in report.policies or ()
        }
    for name, text in (SCORES | MEANS).items():
        by_policy = labelled and name not in _OF_WHOLE_RUN
        values = {key: each.get(name) for key, each in policies.items()} if name not in _OF_WHOLE_RUN else {}
        gauge = GaugeMetricFamily(f"kuberl_{name}", text, labels=["policy"] * by_policy)
        for key, value in (values or {"": status.means.get(name)}).items():
            if value is not None:
                gauge.add_metric([key] * by_policy, value)
        if gauge.samples:
            yield gauge
