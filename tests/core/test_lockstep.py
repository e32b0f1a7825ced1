import threading
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import torch
from reference import definite

import gpbeh as gb
from gpbeh.core import lockstep
from gpbeh.core.lockstep import factored_in_step, in_lockstep


@pytest.fixture
def batches(monkeypatch):
    sizes, answered = [], lockstep._answered
    monkeypatch.setattr(lockstep, "_answered", lambda batch: sizes.append(len(batch)) or answered(batch))
    return sizes


def inverses(*matrices):
    unread = [np.where(np.tri(len(each), k=-1), np.nan, each) for each in matrices]
    return [factored_in_step(torch.tensor(each, device="cpu"))[1].numpy() for each in unread]


def test_tasks_of_any_length_and_size_get_their_own_inverses(batches):
    work = [[definite(4 + (task + turn) % 2, task) for turn in range(task % 4)] for task in range(11)]
    for matrices, found in zip(work, in_lockstep([partial(inverses, *each) for each in work]), strict=True):
        assert len(found) == len(matrices)
        for matrix, inverse in zip(matrices, found, strict=True):
            np.testing.assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-12)
    assert max(batches) > 1


def test_an_indefinite_matrix_is_left_to_its_own_task():
    failing = partial(factored_in_step, torch.tensor(-np.eye(3), device="cpu"))
    found = list(in_lockstep([failing, partial(inverses, 2 * np.eye(3))]))
    assert found[0] is None
    np.testing.assert_allclose(found[1][0], np.eye(3) / 2)


def test_an_interrupt_leaves_no_thread_behind(monkeypatch):
    def interrupted(batch):
        raise KeyboardInterrupt

    monkeypatch.setattr(lockstep, "_answered", interrupted)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        list(in_lockstep([partial(inverses, np.eye(3))] * 3))
    assert set(threading.enumerate()) <= before


def test_batched_candidates_rank_as_they_do_alone(monkeypatch, batches):
    module, options = import_module("gpbeh.bayes.compare"), {"kernels": ["rbf", "linear"], "lags": [1, 2]}
    alone, workers = gb.compare(data := gb.examples.valve(80), **options).table, module.workers
    monkeypatch.setattr(module, "workers", lambda *arguments, batched: workers(*arguments, batched=True))
    together = gb.compare(data, **options).table
    assert max(batches) > 1
    assert together[["kernel", "lag"]].equals(alone[["kernel", "lag"]])
    np.testing.assert_allclose(together.log_evidence, alone.log_evidence, atol=1e-3)
