"""Seeded strings that reach the corners of a tokenizer."""

import functools
import random

from tokenizers import Regex, normalizers

# ruff: noqa: RUF001
SENTENCES = [
    "The tide went out before dawn, and the boats lay on their sides.",
    "I'm sure they'll say it's fine; we've SEEN it, you'RE right, he'd DON'T do not.",
    "Größere Übungen für Straßenbäume, naïve café façade, señor, Łódź, İstanbul ıslak, ǅ ẞ ſ.",
    "Tiếng Việt có nhiều dấu; e\u0301 a\u0323\u0302 o\u0302\u0323 q\u0307\u0323.",
    "Съешь ещё этих мягких булок. ΟΔΟΣ Οδυσσεύς ἀρχή.",
    "今天天气很好，我们去公园。東京タワーへ行きます。ｶﾞｷﾞ ﾊﾟﾝ Ｆｕｌｌ １２３ ㍿ ㌀ 𠮷 \uf900",
    "한국어 문장입니다. \u1112\u1161\u11ab\u1100\u1173\u11af ㄱㅏ",
    "مرحبًا بالعالم ١٢٣ ﷺ שָׁלוֹם עוֹלָם",
    "नमस्ते दुनिया क़ क्षि १२३ বাংলা தமிழ் สวัสดีครับ น้ำ",
    "👍🏽 👨‍👩‍👧‍👦 🇩🇪🇫🇷 ❤️ 1️⃣ 🫠 ™ ½ x² Ⅳ ﬁ … — “quoted” €5",
    "def f(x):\n\treturn x**2 + a[i_1]  # 3.14159e-10\r\n    y = {'k': 1234567890};",
    "https://example.org/a?b=c&d=%20#e user@example.org $1,000.50 2024-01-02 ▁under ##hash </w> Ġ <0x41>",
]
SPACES = [*" \t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u200d\u2028\u3000\ufeff\ufffd\xad\0\x7f", "\r\n", "  ", ""]
WORDS = [word for sentence in SENTENCES for word in sentence.split(" ")]


def any_character(rng):
    code = rng.randrange(rng.choice([0x80, 0x250, 0x3400, 0x10000, 0x20000, 0x110000]))
    return " " if 0xD800 <= code <= 0xDFFF else chr(code)


def _part(rng, tokens):
    kind = rng.random()
    if kind < 0.55:
        return rng.choice([str, str, str, str.upper, str.title])(rng.choice(WORDS))
    if kind < 0.65:
        sentence = rng.choice(SENTENCES)
        return sentence[rng.randrange(len(sentence)) :][: rng.randrange(40)]
    if kind < 0.8:
        return "".join(any_character(rng) for _ in range(rng.randint(1, 4)))
    if kind < 0.9:
        return rng.choice(" .a0=\n哈") * rng.choice([2, 3, 4, 5, 7, 12, 30, 101])
    return rng.choice(tokens)[: rng.choice([99, 99, 99, -1])]


@functools.cache
def varied_texts(tokens, count=10_000):
    """`tokens` are spelled out here and there, whole and cut short."""
    rng = random.Random(0)
    texts = dict.fromkeys(["", *SENTENCES, *SPACES, *tokens])
    while len(texts) < count:
        gaps = [rng.choice([" ", " ", "", rng.choice(SPACES)]) for _ in range(rng.randint(1, 7))]
        texts["".join(gap + _part(rng, tokens) for gap in gaps) + rng.choice(["", "", "", " ", "\n"])] = None
    return list(texts)


def in_unicode_14(texts):
    """For the Whitespace pre-tokenizer, which knows later letters in `tokenizers`, but not in Debian 12's PCRE2."""
    return list(map(normalizers.Replace(Regex(r"\p{Cn}"), "").normalize_str, texts))


def assert_same_as(reference, tokenizer, count=10_000, prepare=list):
    """Compares the ids of texts and pairs with those of a `tokenizers.Tokenizer`, and the texts of ids."""
    reference.no_truncation()
    reference.no_padding()
    added = sorted(token.content for token in reference.get_added_tokens_decoder().values())
    texts = prepare(varied_texts(tuple(added[:: len(added) // 40 + 1]) or ("<s>",), count))
    encodings = [encoding.ids for encoding in reference.encode_batch_fast(texts)]
    differing = [text for text, ids in zip(texts, encodings, strict=True) if tokenizer.encode(text) != ids]
    assert sorted(differing, key=len)[:5] == [], f"{len(differing)} texts differ"

    rng = random.Random(1)
    size = reference.get_vocab_size()
    for first, second, ids in zip(texts[:300], texts[-300:], encodings[100:], strict=False):
        for frame in (True, False):
            wanted = reference.encode(first, second, add_special_tokens=frame).ids
            assert tokenizer.encode(first, second, add_special_tokens=frame) == wanted, (first, second)
            for some in (ids, ids[1:-2], rng.choices(range(size + 2), k=5)):
                assert tokenizer.decode(some, skip_special_tokens=frame) == reference.decode(some, frame), some
