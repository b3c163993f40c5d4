"""A client of an installed oxccl, with no other package: two ranks add their numbers."""

from array import array

import oxccl

comm = oxccl.Communicator.from_env()
numbers = array("i", [(40, 2)[comm.rank]])
comm.all_reduce(numbers)
print(numbers[0])
