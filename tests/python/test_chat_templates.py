"""Templates of each family, and the prompts that transformers makes from them."""

import datetime

import pytest

import milrun
from toy_language_model import CHATML, write_model, write_tokenizer

CHAT = [
    {"role": "system", "content": "Be brief"},
    {"role": "user", "content": " Hi "},
    {"role": "assistant", "content": "Yes "},
    {"role": "user", "content": "Why?"},
]
TAKE_SYSTEM = (
    "{% if messages[0].role == 'system' %}{% set system = messages[0]['content'] %}{% set messages = messages[1:] %}"
    "{% endif %}"
)


def each(body):
    return "{% for message in messages %}" + body + "{% endfor %}"


def by_role(user, assistant):
    return each(f"{{% if message.role == 'user' %}}{user}{{% else %}}{{{{ {assistant} }}}}{{% endif %}}")


def reply(text):
    return f"{{% if add_generation_prompt %}}{{{{ {text!r} }}}}{{% endif %}}"


# A template, and its prompt for the whole chat.
FAMILIES = {
    "ChatML": (
        CHATML,
        "<|im_start|>system\nBe brief<|im_end|>\n<|im_start|>user\n Hi <|im_end|>\n<|im_start|>assistant\n"
        "Yes <|im_end|>\n<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n",
    ),
    "Llama 3": (
        "{{ bos_token }}{% if tools is defined and tools is not none %}{{ 'Call these: ' }}{% endif %}"
        + each(
            r"{{ '<|start_header_id|>' + message.role + '<|end_header_id|>\n\n' }}"
            "{{ message.content | trim + '<|eot_id|>' }}"
        )
        + reply("<|start_header_id|>assistant<|end_header_id|>\n\n"),
        "<s><|start_header_id|>system<|end_header_id|>\n\nBe brief<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\nYes<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nWhy?<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
    ),
    "Llama 2": (
        TAKE_SYSTEM
        + by_role(
            "{% set content = message.content %}{% if loop.first and system %}"
            r"{% set content = '<<SYS>>\n' + system + '\n<</SYS>>\n\n' + content %}{% endif %}"
            "{{ bos_token + '[INST] ' + content.strip() + ' [/INST]' }}",
            "' ' + message.content.strip() + ' ' + eos_token",
        ),
        "<s>[INST] <<SYS>>\nBe brief\n<</SYS>>\n\n Hi [/INST] Yes </s><s>[INST] Why? [/INST]",
    ),
    "Mistral": (
        TAKE_SYSTEM
        + "{{ bos_token }}"
        + by_role(
            r"{% if loop.last and system %}{{ '[INST] ' + system + '\n\n' + message['content'] + '[/INST]' }}"
            "{% else %}{{ '[INST] ' + message['content'] + '[/INST]' }}{% endif %}",
            "' ' + message['content'] | trim + eos_token",
        ),
        "<s>[INST]  Hi [/INST] Yes</s>[INST] Be brief\n\nWhy?[/INST]",
    ),
    "Gemma": (
        TAKE_SYSTEM
        + "{{ bos_token }}"
        + by_role(
            r"{{ '<start_of_turn>user\n' }}{% if loop.first and system %}{{ system + '\n\n' }}{% endif %}"
            r"{{ message.content | trim + '<end_of_turn>\n' }}",
            r"'<start_of_turn>model\n' + message.content | trim + '<end_of_turn>\n'",
        )
        + reply("<start_of_turn>model\n"),
        "<s><start_of_turn>user\nBe brief\n\nHi<end_of_turn>\n<start_of_turn>model\nYes<end_of_turn>\n"
        "<start_of_turn>user\nWhy?<end_of_turn>\n<start_of_turn>model\n",
    ),
    "Phi": (
        each(r"{{ '<|' + message.role + '|>\n' + message.content + '<|end|>\n' }}") + reply("<|assistant|>\n"),
        "<|system|>\nBe brief<|end|>\n<|user|>\n Hi <|end|>\n<|assistant|>\nYes <|end|>\n<|user|>\nWhy?<|end|>\n"
        "<|assistant|>\n",
    ),
    "Zephyr": (
        by_role(
            "{{ '<|user|>\n' + message['content'] + eos_token + '\n' }}",
            "'<|' + message.role + '|>\n' + message['content'] + eos_token + '\n'",
        )
        + reply("<|assistant|>\n"),
        "<|system|>\nBe brief</s>\n<|user|>\n Hi </s>\n<|assistant|>\nYes </s>\n<|user|>\nWhy?</s>\n<|assistant|>\n",
    ),
}


def prompt_of(folder, template, messages=CHAT):
    write_tokenizer(write_model(folder), template)
    return milrun.TextGenerator(folder).chat_prompt(messages)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(tmp_path, family):
    template, expected = FAMILIES[family]
    assert prompt_of(tmp_path, template) == expected


@pytest.mark.torch
@pytest.mark.parametrize("family", FAMILIES)
def test_family_against_transformers(tmp_path, family):
    from transformers import PreTrainedTokenizerFast

    for messages in (CHAT, CHAT[:2], CHAT[1:], CHAT[3:]):
        ours = prompt_of(tmp_path, FAMILIES[family][0], messages)
        tokenizer = PreTrainedTokenizerFast.from_pretrained(tmp_path)
        assert ours == tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)


def test_a_default_system_message_and_an_opened_thought(tmp_path):
    default = r"{% if messages[0].role != 'system' %}{{ '<|im_start|>system\nI\'m Bo<|im_end|>\n' }}{% endif %}"
    template = default + CHATML + reply("<think>\n")
    turn = "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n<think>\n"
    assert prompt_of(tmp_path, template, CHAT[3:]) == "<|im_start|>system\nI'm Bo<|im_end|>\n" + turn
    assert "Bo" not in prompt_of(tmp_path, template)


def test_the_date_of_llama_3(tmp_path):
    days = [datetime.date.today()]
    dated = "{{ 'Today Date: ' + strftime_now('%d %b %Y') }}" + FAMILIES["Llama 3"][0]
    prompt = prompt_of(tmp_path, dated, CHAT[3:])
    days.append(datetime.date.today())
    assert any(f"system<|end_header_id|>\n\nToday Date: {day:%d %b %Y}\n\n<|eot_id|>" in prompt for day in days)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        (each("{{ message.role }}: {{ message.content }}"), "it is not of the ChatML"),
        ("Answer in verse." + CHATML, "it also writes 'Answer in verse.'"),
        (CHATML + "{% if add_generation_prompt %}{% if mood %}{{ 'user' }}{% endif %}{% endif %}", "more than one way"),
        (CHATML + "{{ 'open", "never closes"),
        ("{% endif %}{% else %}{% if " + "(" * 9999 + ")" * 9999 + " %}", "it is not of the ChatML"),
    ],
    ids=range(6),
)
def test_other_templates_are_refused(tmp_path, template, message):
    with pytest.raises(milrun.Error, match=message):
        prompt_of(tmp_path, template)
