"""A small model trained with DistributedDataParallel."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def new_model() -> torch.nn.Module:
    torch.manual_seed(0)
    return torch.nn.Linear(3, 1)


def batch() -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.randn(24, 3, generator=torch.Generator().manual_seed(1))
    return inputs, inputs @ torch.tensor([[1.0], [-2.0], [0.5]])


def fit(model: torch.nn.Module, inputs: torch.Tensor, targets: torch.Tensor, steps: int) -> float:
    """Returns the last loss."""
    for _ in range(steps):
        model.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.sub_(0.1 * parameter.grad)
    return loss.item()


def fit_on_all_ranks(steps: int) -> torch.nn.Module:
    model = new_model()
    ours = slice(dist.get_rank(), None, dist.get_world_size())
    inputs, targets = batch()
    fit(DistributedDataParallel(model), inputs[ours], targets[ours], steps)
    return model


def save(model: torch.nn.Module, path: str) -> None:
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), path)
    dist.barrier()
