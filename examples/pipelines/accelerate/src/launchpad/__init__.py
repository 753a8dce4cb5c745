def split_batch(batch, processes):
    """Each process's share of a batch."""
    return [batch[index::processes] for index in range(processes)]
