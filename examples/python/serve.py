"""Serves a GPT-2 model in two pipeline stages, with half of its blocks and their KV cache on each rank.

torchrun --standalone --nproc-per-node 2 serve.py "The lighthouse keeper"
"""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import oxccl
import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

FIRST, LAST = 0, 1


class Stage:
    """One rank's half of the model. The first turns tokens into activations, and the last turns those into a token."""

    def __init__(self, name: str, rank: int) -> None:
        model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.config, body = model.config, model.transformer
        half = len(body.h) // 2
        self.blocks = body.h[:half] if rank == FIRST else body.h[half:]
        # GPT-2 scores the next token with the table that embeds tokens, so both stages keep it.
        self.tokens, self.positions, self.last_norm = body.wte.weight, body.wpe.weight, body.ln_f
        heads, width = self.config.n_head, self.config.n_embd
        self.cache = torch.empty(len(self.blocks), 2, heads, self.config.n_positions, width // heads)

    def embed(self, tokens: list[int], start: int) -> Tensor:
        hidden: Tensor = self.tokens[tokens] + self.positions[start : start + len(tokens)]
        return hidden

    def run(self, hidden: Tensor, start: int) -> Tensor:
        """Takes a row for each new token. The cache holds the keys and values of the `start` tokens before them."""
        end = start + len(hidden)
        visible = torch.arange(end) <= torch.arange(start, end)[:, None]
        for block, (keys, values) in zip(self.blocks, self.cache, strict=True):
            projected = block.attn.c_attn(block.ln_1(hidden)).view(len(hidden), 3, self.config.n_head, -1)
            queries, keys[:, start:end], values[:, start:end] = projected.permute(1, 2, 0, 3)
            mixed = nn.functional.scaled_dot_product_attention(queries, keys[:, :end], values[:, :end], visible)
            hidden = hidden + block.attn.c_proj(mixed.transpose(0, 1).flatten(1))
            hidden = hidden + block.mlp(block.ln_2(hidden))
        return hidden

    def choose(self, hidden: Tensor) -> Tensor:
        scores: Tensor = self.tokens @ self.last_norm(hidden[-1])
        return scores.argmax(0, keepdim=True)


def generate(world: oxccl.Communicator, stage: Stage, prompt: list[int], most: int) -> Iterator[int]:
    """The whole prompt crosses in the first step, and one token's activations in each step after it."""
    start, new, chosen = 0, prompt, torch.empty(1, dtype=torch.int64)
    for _ in range(min(most, stage.config.n_positions - len(prompt))):
        world.send(torch.tensor([start, len(new)]), LAST)
        world.send(stage.run(stage.embed(new, start), start), LAST)
        world.recv(chosen, LAST)
        start, new = start + len(new), chosen.tolist()
        yield new[0]
        if new[0] == stage.config.eos_token_id:
            return


def run_first(world: oxccl.Communicator, stage: Stage, prompts: Iterable[str], arguments: argparse.Namespace) -> None:
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    for prompt in prompts:
        tokens = tokenizer.encode(prompt, verbose=False)
        if not 0 < len(tokens) < stage.config.n_positions:
            print(f"a prompt needs 1 to {stage.config.n_positions - 1} tokens, not {len(tokens)}", file=sys.stderr)
            continue
        answer = list(generate(world, stage, tokens, arguments.tokens))
        text = tokenizer.decode(tokens + answer)
        print(json.dumps({"text": text, "tokens": answer}) if arguments.json else text, flush=True)
    # A step of no tokens ends the last stage.
    world.send(torch.tensor([0, 0]), LAST)


def run_last(world: oxccl.Communicator, stage: Stage) -> None:
    header = torch.empty(2, dtype=torch.int64)
    while True:
        world.recv(header, FIRST)
        start, count = header.tolist()
        if count == 0:
            return
        hidden = torch.empty(count, stage.config.n_embd)
        world.recv(hidden, FIRST)
        world.send(stage.choose(stage.run(hidden, start)), FIRST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompts", nargs="*", help="without any, each line of stdin is one")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the model hub, or a folder")
    parser.add_argument("--tokens", type=int, default=24, help="the most to add to a prompt")
    parser.add_argument("--json", action="store_true", help="print each text with its new tokens, one object a line")
    arguments = parser.parse_args()

    with oxccl.Communicator.from_env() as world, torch.no_grad():
        if world.size != 2:
            parser.error(f"two stages need 2 ranks, not {world.size}")
        stage = Stage(arguments.model, world.rank)
        if world.rank == FIRST:
            run_first(world, stage, arguments.prompts or (line.rstrip("\n") for line in sys.stdin), arguments)
        else:
            run_last(world, stage)


if __name__ == "__main__":
    main()
