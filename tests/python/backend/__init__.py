"""The `torch.distributed` backend. With OXCCL_TEST_DEVICE=cuda, the tensors are on GPU 0, which all ranks share."""
