"""Every rank runs each of these tests, together with the others."""

import os

import ddp_demo
import pytest
import torch
import torch.distributed as dist


@pytest.fixture(scope="session", autouse=True)
def process_group():
    dist.init_process_group(os.environ["BACKEND"])
    yield
    dist.destroy_process_group()


def test_ranks_learn_what_one_process_would():
    alone = ddp_demo.new_model()
    ddp_demo.fit(alone, *ddp_demo.batch(), steps=5)
    torch.testing.assert_close(ddp_demo.fit_on_all_ranks(steps=5).weight, alone.weight)


def test_every_rank_can_read_the_checkpoint(shared_tmp_path):
    model = ddp_demo.fit_on_all_ranks(steps=1)
    ddp_demo.save(model, shared_tmp_path / "model.pt")
    torch.testing.assert_close(torch.load(shared_tmp_path / "model.pt"), model.state_dict())
