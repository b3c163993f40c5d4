"""torch's ways of training in parallel, on oxccl, each held to a one-process run."""
