"""Starts communicators through torch's store."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from torch._C._distributed_c10d import Store

import oxccl

from .errors import failure


@dataclass
class Rendezvous:
    """One rank's place in a group, and the store at which the group meets."""

    store: Store
    rank: int
    size: int
    timeout: timedelta

    def join(self, name: str, members: Sequence[int], device: int | None = None) -> oxccl.Communicator:
        """Start a communicator of the group's ranks `members`, who all call this with the same `name`."""
        try:
            unique_id = self._hand_out(name, members) if self.rank == members[0] else self._collect(name, members)
            return oxccl.Communicator.join(
                unique_id, members.index(self.rank), len(members), device=device, timeout=self.timeout.total_seconds()
            )
        except oxccl.Error as error:
            if self.rank == members[0]:
                for member in members[1:]:
                    self.discard(f"{name}/{member}")
            raise failure(error) from error

    def discard(self, key: str) -> None:
        # Not every store can delete, and its host may have left.
        with suppress(RuntimeError):
            self.store.delete_key(key)

    def _hand_out(self, name: str, members: Sequence[int]) -> bytes:
        # Each rank gets a copy of its own, and deletes it before it joins. torch uses the same names again after
        # `destroy_process_group`, and a key that all share could still hold the previous ID then.
        unique_id = oxccl.unique_id()
        for member in members[1:]:
            self.store.set(f"{name}/{member}", unique_id.hex())
        return unique_id

    def _collect(self, name: str, members: Sequence[int]) -> bytes:
        key = f"{name}/{self.rank}"
        try:
            self.store.wait([key], self.timeout)
            text = self.store.get(key)
        except RuntimeError as error:
            raise failure(f"rank {members[0]} did not start the group's communicator for {name}: {error}") from error
        self.discard(key)
        return bytes.fromhex(text.decode())
