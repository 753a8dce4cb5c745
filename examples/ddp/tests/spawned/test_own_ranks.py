"""These tests start their ranks themselves. The suite gives them the world size, the backend and a free port."""

import os

import ddp_demo
import torch
import torch.distributed as dist
import torch.multiprocessing


def train(rank, checkpoint):
    dist.init_process_group(os.environ["BACKEND"], rank=rank)
    ddp_demo.save(ddp_demo.fit_on_all_ranks(steps=100), checkpoint)
    dist.destroy_process_group()


def test_finds_the_true_weights(tmp_path):
    torch.multiprocessing.spawn(train, args=(tmp_path / "model.pt",), nprocs=int(os.environ["WORLD_SIZE"]))
    weights = torch.load(tmp_path / "model.pt")["weight"]
    torch.testing.assert_close(weights, torch.tensor([[1.0, -2.0, 0.5]]), atol=0.01, rtol=0)
