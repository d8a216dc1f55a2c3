"""Chat templates, and the prompts that transformers makes from them."""

import datetime

import pytest

import milrun
from toy_language_model import CHATML, IM_END, write_model, write_tokenizer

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

# Each part of the language, and what it gives for the last message alone.
SNIPPETS = {
    "a\r\n  {% if true %}\n  b\n\t{# c #}\n{% endif %}\n {{ 'd' }}\n": "a\n  b\n d",
    "a \n{%- if 1 -%} \n b {{- 'c' -}} \n{% endif +%}\n  {%+ set x = 1 %}d {#- e -#} f": "abc\n  df",
    r"""{{ 'a\'\n' "\u00e9\x41\d}}" }}{{ {'a': {'b': 1}}.a.b }}{ }""": "a'\néA\\d}}1{ }",
    "{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 1 - 2 - 3 }} {{ 'a' ~ 2 * 3 ~ none ~ x }}": "7 -4 2 -4 a6None",
    "{{ not 1 == 2 and 'a' or 'b' }}{{ 0 or '' or 'c' }}{{ 'd' if 0 }}{{ 1 if 0 else 2 if 0 else 3 }}": "ac3",
    "{{ 'b' in 'abc' }}{{ 2 not in [1, 2] }}{{ 'a' in {'a': 0} }}{{ 'a' < 'b' }}{{ 2 <= 1 }}": "TrueFalseTrueTrueFalse",
    "{{ [1, {'a': 2}] == [true, {'a': 2}] }}{{ x == none }}{{ ('a',) | length }}{{ '-' * 3 }}": "TrueFalse1---",
    "{{ 'é日本'[1] }}{{ 'é日本'[::-1] }}{{ 'abcd'[-3:9:2] }}{{ 'é' | length }}{{ [1][5] }}": "日本日ébd1",
    "{{ '\u00a0a\x1f' | trim }}{{ 'éaé'.lstrip('é') }}{{ 'b\n '.rstrip() }}{{ ' c ' + ' d ' | trim }}": "aaéb c d",
    "{{ 'a,b,c'.split(',', 1)[-1] }}{{ 'aaa' | replace('a', 'b', 2) }}{{ 'ab'.endswith(('x', 'b')) }}": "b,cbbaTrue",
    "{{ 'aB cd' | title }} {{ 'aB cd'.capitalize() }} {{ 'aB' | upper }} {{ 'aB'.lower() }}": "Ab Cd Ab cd AB ab",
    "{{ x | default('a') }}{{ '' | default('b', true) }}{{ none | default('c') }}{{ {}.get('k', 'd') }}": "abNoned",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('+') }}": "Why?",
    "{% set g = [0, 1] | reject %}{{ g | list | first }}{{ g | list | length }}{{ 'true' if g }}": "00true",
    "{{ tools is none }}{{ x is iterable }}{{ 1 is not string }}{{ pad_token is defined }}": "TrueTrueTrueFalse",
    "{{ strftime_now is defined }}{{ 1 is true }}{{ 3 is odd }}{{ messages[0] is mapping }}": "TrueFalseTrueTrue",
    "{% set x = 1 %}{% for i in [5, 6] %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}": "15161",
    "{% set n = namespace(x=0) %}{% for i in range(1, 4) %}{% set n.x = n.x + i %}{% endfor %}{{ n.x }}": "6",
    "{% for i in range(5, 0, -1) if i is odd %}{{ loop.index }}{{ loop.nextitem }}{{ ';' if not loop.last }}"
    "{% endfor %}": "13;21;3",
    "{% for k, v in {'a': 1, 'b': 2}.items() %}{{ k }}{{ v }}{% endfor %}": "a1b2",
    "{% for i in x %}a{% else %}b{% endfor %}{% for i in [1] %}c{% else %}d{% endfor %}": "bc",
    "{% for i in 'abcd' %}{% if i == 'a' %}{% continue %}{% elif i == 'c' %}{% break %}{% endif %}{{ i }}"
    "{% endfor %}": "b",
    "{% macro m(a, b=a + 1) %}{{ a }}{{ b }}{{ i }}{% endmacro %}{% for i in [1] %}{{ m(i) + m(3, b=0) }}"
    "{% endfor %}": "1230",
    "{% set x %}a{{ 1 }}{% endset %}{% generation %}{{ x + x }}{% endgeneration %}": "a1a1",
    "{% if tools %}{{ tools | tojson(indent=2.5) }}{% endif %}a": "a",
}


def prompt_of(folder, template, messages=CHAT):
    write_tokenizer(write_model(folder), template)
    return milrun.TextGenerator(folder).chat_prompt(messages)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(tmp_path, family):
    template, expected = FAMILIES[family]
    assert prompt_of(tmp_path, template) == expected


def test_snippets(tmp_path):
    assert {template: prompt_of(tmp_path, template, CHAT[3:]) for template in SNIPPETS} == SNIPPETS


@pytest.mark.torch
def test_against_transformers(tmp_path):
    from transformers import PreTrainedTokenizerFast

    cases = [(template, chat) for template, _ in FAMILIES.values() for chat in (CHAT, CHAT[:2], CHAT[1:], CHAT[3:])]
    for template, messages in cases + [(template, CHAT[3:]) for template in SNIPPETS]:
        ours = prompt_of(tmp_path, template, messages)
        tokenizer = PreTrainedTokenizerFast.from_pretrained(tmp_path)
        assert ours == tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False), template


def test_a_default_system_message_and_an_opened_thought(tmp_path):
    default = r"{% if messages[0].role != 'system' %}{{ '<|im_start|>system\nI\'m Bo<|im_end|>\n' }}{% endif %}"
    template = default + CHATML + reply("<think>\n")
    turn = "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n<think>\n"
    assert prompt_of(tmp_path, template, CHAT[3:]) == "<|im_start|>system\nI'm Bo<|im_end|>\n" + turn
    assert "Bo" not in prompt_of(tmp_path, template)


def test_the_date(tmp_path):
    days = [datetime.date.today()]
    prompt = prompt_of(tmp_path, "{{ strftime_now('%d %b %Y') }}", CHAT[3:])
    days.append(datetime.date.today())
    assert prompt in [f"{day:%d %b %Y}" for day in days]


def test_the_tag_after_an_answer_ends_it(tmp_path):
    write_model(tmp_path, scripts=[([*b"a"], [*b"b", IM_END, *b"c"])])
    for closing, expected in {" <|im_end|>\n": "b", "\n": "bc"}.items():
        write_tokenizer(tmp_path, each(f"{{{{ message.content }}}}{{{{ {closing!r} if loop.index == 2 }}}}"))
        assert (
            milrun.TextGenerator(tmp_path).generate([{"role": "user", "content": "a"}], max_tokens=3).text == expected
        )


DOUBLING = "{% set n = namespace(x=START) %}{% for i in range(999) %}{% set n.x = NEXT %}{% endfor %}{{ n.x == n.x }}"
REFUSED = [
    (None, "has no chat template"),
    (by_role("{{ message.content }}", "''"), "it would leave out the system message"),
    ("{{ raise_exception('No system role') }}", "line 1: it refuses this chat: No system role$"),
    ("\n\n{{ messages | tojson }}", "line 3: milrun lacks the filter 'tojson'.* into a plain prompt"),
    ("{{ messages }}", "does not print a list"),
    ("{{ 'É' | lower }}", "only to ASCII"),
    ("{{ 1 < 2 < 3 }}", "chain of comparisons"),
    ("{{ 1 / 2 }}", "lacks the operator '/'"),
    ("{{ 1 % 0 }}", "divides by zero"),
    ("{{ x.y }}", "'y' in an undefined value"),
    ("{{ 'a' + none }}", "a string and none"),
    ("{% if messages[0].items %}{% endif %}", "the method 'items'"),
    ("{% set n = namespace() %}{% for i in 'ab' if not n.x %}{% set n.x = 1 %}{% endfor %}", "its own condition"),
    ("{% include 'other' %}", "found 'include'"),
    ("{% if true %}", "expected 'endif', but found the end"),
    ("{{ 'open", "never closes"),
    ("{{ " + "(" * 9999 + " }}", "nested more than 100"),
    ("{{ 1" + " + 1" * 9999 + " }}", "nested more than 300"),
    ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested more than 300"),
    (DOUBLING.replace("START", "[]").replace("NEXT", "[n.x]"), "nested more than 300"),
    (DOUBLING.replace("START", "'a'").replace("NEXT", "n.x + n.x"), "limit of 256 MB"),
    (DOUBLING.replace("START", "2").replace("NEXT", "n.x * n.x"), "numbers over"),
    ("{% for i in range(9999) %}" * 3 + "{% endfor %}" * 3, "limit of 256 MB"),
]


@pytest.mark.parametrize(("template", "message"), REFUSED, ids=range(len(REFUSED)))
def test_what_cannot_be_done_as_jinja_would_is_refused(tmp_path, template, message):
    with pytest.raises(milrun.Error, match=message):
        prompt_of(tmp_path, template)
