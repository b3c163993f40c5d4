"""Fine-tunes a language model on a text, with DistributedDataParallel on CPU ranks.

torchrun --standalone --nproc-per-node 2 finetune.py [--text FILE] [--save FOLDER]
"""

import argparse
import hashlib
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

# The tokens in a passage. Every rank learns from one passage in a step.
LENGTH = 32


def loss_on(model: nn.Module, passage: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(passage[None, :-1]).logits[0], passage[1:])


def average(loss: Tensor) -> float:
    loss = loss.detach().clone()
    dist.all_reduce(loss, dist.ReduceOp.AVG)
    return loss.item()


@torch.no_grad()
def evaluate(model: nn.Module, passages: Tensor) -> float:
    model.eval()
    return average(torch.stack([loss_on(model, passage) for passage in passages]).mean())


def digest(model: nn.Module) -> str:
    state = hashlib.sha256()
    for parameter in model.parameters():
        state.update(parameter.detach().numpy().data)
    return state.hexdigest()[:16]


def say(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the model hub, or a folder")
    parser.add_argument("--text", type=Path, default=Path(__file__).with_name("lighthouse.txt"), help="a UTF-8 file")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="where to put the tuned model")
    arguments = parser.parse_args()

    # The only line that names oxccl.
    dist.init_process_group("oxccl")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = torch.tensor(tokenizer.encode(arguments.text.read_text(encoding="utf-8"), verbose=False))
    each = len(tokens) // (ranks * LENGTH)
    if each == 0:
        parser.error(f"{arguments.text} has {len(tokens)} tokens, and {ranks} ranks need {ranks * LENGTH}")
    passages = tokens[: each * ranks * LENGTH].view(each, ranks, LENGTH)[:, rank]
    # Enough to see the loss fall, and quick however long the text is.
    sample = passages[:8]

    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    say(f"loss before: {evaluate(model, sample):.3f}")
    model.train()
    for step in range(arguments.steps):
        loss = loss_on(parallel, passages[step % each])
        # DDP averages the ranks' gradients while this runs.
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        say(f"step {step + 1}: {average(loss):.3f}")
    say(f"loss after: {evaluate(model, sample):.3f}")

    digests = [""] * ranks
    dist.all_gather_object(digests, digest(model))
    say(f"each rank's weights: {' '.join(digests)}")
    if arguments.save and rank == 0:
        model.save_pretrained(arguments.save)
        tokenizer.save_pretrained(arguments.save)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
