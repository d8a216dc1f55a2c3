"""SmolLM2, as `python -m scripts.trained` converts it, writes what it writes in PyTorch."""

import pytest

import milrun
from scripts.trained.case import load_calls
from support import MILRUN, run

pytestmark = pytest.mark.trained

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 48
PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):\n",
    "😀😃😄 日本語の",
    [{"role": "user", "content": "What is 2 + 2?"}],
    [{"role": "system", "content": "Answer in French."}, {"role": "user", "content": "Name three colours."}],
    [
        {"role": "user", "content": "My name is Zoë."},
        {"role": "assistant", "content": "Hello!"},
        {"role": "user", "content": "Write a poem with my name."},
    ],
]


@pytest.fixture(scope="module")
def references():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = AutoModelForCausalLM.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
    results = []
    for prompt in PROMPTS:
        is_chat = not isinstance(prompt, str)
        ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True) if is_chat else tokenizer.encode(prompt)
        inputs = torch.tensor([ids])
        made = model.generate(inputs, attention_mask=torch.ones_like(inputs), max_new_tokens=TOKENS, do_sample=False)
        new = made[0, len(ids) :].tolist()
        results.append((ids, new, tokenizer.decode(new, skip_special_tokens=True)))
    return results


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_greedy_tokens(converted, references, precision):
    generator = milrun.TextGenerator(converted("smollm2"), precision=precision)
    results = [generator.generate(prompt, max_tokens=TOKENS) for prompt in PROMPTS]
    print(f"smollm2 {precision}: {sum(len(result.tokens) for result in results)} tokens")
    assert [(result.prompt_tokens, result.tokens, result.text) for result in results] == references


def test_the_command(converted, references):
    output = run(MILRUN, "generate", converted("smollm2"), "--chat", "What is 2 + 2?", "--max-tokens", TOKENS)
    assert output == references[3][2] + "\n"


def test_int4_weights(converted):
    calls = load_calls(folder := converted("smollm2-int4"))
    chat = [{"role": "user", "content": "Describe the water cycle."}]
    result = milrun.TextGenerator(folder).generate(chat, max_tokens=len(calls))
    assert result.prompt_tokens == calls[0][0]["input_ids"][0].tolist()
    assert result.tokens == [expected["logits"].argmax() for _, expected in calls]
