"""serve.py."""

import json

import pytest

from .torchrun import EXAMPLES, MODEL, torchrun

transformers = pytest.importorskip("transformers")

TOKENS = 16


def test_two_stages_generate_the_same_tokens_as_the_whole_model() -> None:
    # The long prompt's activations are too large to be sent without a receive, and the prompts after it find a used
    # cache. The empty one must be refused without ending the service.
    long = (EXAMPLES / "lighthouse.txt").read_text()[:250].rsplit(maxsplit=1)[0]
    prompts = [long, "Hello", "", "The best way to learn a language is"]
    served = torchrun("serve.py", "--json", f"--tokens={TOKENS}", stdin="\n".join(prompts) + "\n")
    assert "a prompt needs 1 to" in served.stderr

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    expected = []
    for prompt in filter(None, prompts):
        inputs = tokenizer(prompt, return_tensors="pt")
        (tokens,) = model.generate(**inputs, do_sample=False, max_new_tokens=TOKENS).tolist()
        expected.append({"text": tokenizer.decode(tokens), "tokens": tokens[inputs.input_ids.shape[1] :]})
    assert [json.loads(line) for line in served.stdout.splitlines()] == expected
