"""Cards for tests: simulated ones, or this machine's own with KUBERL_TEST_GPUS=real."""

import os
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
import torch

from kuberl_trainer.driving.bulletin import Orders
from kuberl_trainer.driving.driver import Driver
from kuberl_trainer.driving.resuming import Premises
from kuberl_trainer.local.seating import LocalSeating
from kuberl_trainer.local.serial import SerialCrew
from kuberl_trainer.storage.run_directory import RunDirectory
from kuberl_trainer.storage.store import DiskStore
from tests.devices.simulated.cuda import simulated_cuda
from tests.jobs import EXAMPLES

REAL = os.environ.get("KUBERL_TEST_GPUS") == "real"
TEST_CARD = 0 if REAL and torch.cuda.device_count() < 2 else 1


def need_cards(count):
    if REAL and torch.cuda.device_count() < count:
        pytest.skip(f"this test needs {count} GPUs")


@contextmanager
def cards(count):
    """Gives the simulated Machine, or None on real cards."""
    if REAL:
        yield None
    else:
        with simulated_cuda(count) as machine:
            yield machine


@contextmanager
def forbidding_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


class OnTestCard(LocalSeating):
    """Hands the second of two cards to the evaluator and to whoever asks for one, while the first stays visible."""

    def seats(self, role, spec):
        return [
            replace(seat, gpu=TEST_CARD, gpus=TEST_CARD + 1) if seat.gpu is not None or role == "driver" else seat
            for seat in super().seats(role, spec)
        ]


def stored(directory):
    return RunDirectory(DiskStore(directory))


def drive(job, directory, crew=None, seating=OnTestCard, publish=lambda bulletin: None):
    """The product's driver, with no Ray."""
    run, orders = stored(directory), Orders(job)
    with closing(crew or SerialCrew()) as crew:
        seats = seating(str(EXAMPLES), 1)
        return Driver(crew, seats, Premises(run, run.next_attempt()), lambda: orders, lambda: False, publish).run()


def succeeded(report):
    frames = report.failure.frames if report.failure else []
    assert report.phase == "Succeeded", "\n".join([report.message, *frames])
    return report
