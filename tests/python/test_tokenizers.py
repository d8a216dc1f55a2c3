"""Tokenizers of each kind, trained here, against Hugging Face `tokenizers`."""

import json

import pytest
import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

import milrun
from varied_text import SENTENCES, assert_same_as, in_unicode_14, varied_texts

QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SPECIAL = ["<unk>", "<s>", "</s>"]
ADDED = [
    AddedToken("<mask>", lstrip=True, special=True),
    AddedToken("<|user|>", rstrip=True, special=True),
    AddedToken("Tide", normalized=True),
    AddedToken("the", single_word=True, normalized=False),
    AddedToken("<s>>", normalized=False),
    AddedToken("   ", normalized=False),
]
TEMPLATE = processors.TemplateProcessing("<s> $A", "<s> $A </s> $B:1 </s>:1", [("<s>", 1), ("</s>", 2)])


def trained(model, trainer, *, added=ADDED, **stages):
    tokenizer = Tokenizer(model)
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    tokenizer.train_from_iterator([*SENTENCES * 3, *varied_texts(("<s>",), 120)], trainer)
    tokenizer.add_tokens(added)
    return tokenizer


def bpe_trainer(**options):
    return trainers.BpeTrainer(vocab_size=900, special_tokens=SPECIAL, show_progress=False, **options)


def byte_level(*, added=ADDED, model=None, **stages):
    stages = {"pre_tokenizer": pre.ByteLevel(add_prefix_space=False), "decoder": decoders.ByteLevel()} | stages
    return trained(model or models.BPE(), bpe_trainer(initial_alphabet=pre.ByteLevel.alphabet()), added=added, **stages)


def qwen(**options):
    split = pre.Sequence([pre.Split(Regex(QWEN), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    return byte_level(normalizer=norm.NFC(), pre_tokenizer=split, **options)


def llama(**stages):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    model = models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    stages |= {"post_processor": TEMPLATE, "decoder": decoders.Sequence(steps)}
    file = json.loads(trained(model, bpe_trainer(limit_alphabet=200), added=[], **stages).to_str())
    vocabulary = file["model"]["vocab"]
    for byte in range(0xF3):  # Without the last few, some characters stay unknown.
        vocabulary.setdefault(f"<0x{byte:02X}>", len(vocabulary))
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_tokens(ADDED)
    return tokenizer


def word_piece(*, added=ADDED, special=SPECIAL, **stages):
    stages = {
        "normalizer": norm.BertNormalizer(),
        "pre_tokenizer": pre.BertPreTokenizer(),
        "post_processor": processors.BertProcessing((special[2], 2), (special[1], 1)),
        "decoder": decoders.WordPiece(),
    } | stages
    trainer = trainers.WordPieceTrainer(vocab_size=1500, special_tokens=special, show_progress=False)
    return trained(models.WordPiece(unk_token=special[0]), trainer, added=added, **stages)


def unigram():
    rules = sentencepiece.SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_model_proto()
    table = sentencepiece_model_pb2.ModelProto.FromString(rules).normalizer_spec.precompiled_charsmap
    return trained(
        models.Unigram(),
        trainers.UnigramTrainer(vocab_size=1200, special_tokens=SPECIAL, unk_token="<unk>", show_progress=False),
        normalizer=norm.Sequence([norm.Precompiled(table), norm.Replace(Regex(" {2,}"), " ")]),
        pre_tokenizer=pre.Metaspace(),
        post_processor=processors.Sequence([processors.ByteLevel(), TEMPLATE]),
        decoder=decoders.Metaspace(),
    )


KINDS = {
    "byte-level": lambda: byte_level(post_processor=processors.RobertaProcessing(("</s>", 2), ("<s>", 1))),
    "split-then-bytes": lambda: qwen(model=models.BPE(ignore_merges=True)),
    "byte-fallback": lambda: llama(normalizer=norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])),
    "word-piece": word_piece,
    "unigram": unigram,
}
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
NORMALIZERS = [
    norm.NFD(),
    norm.NFKC(),
    norm.NFKD(),
    norm.Lowercase(),
    norm.StripAccents(),
    norm.Nmt(),
    norm.ByteLevel(),
]
NORMALIZERS += [norm.Strip(), norm.Strip(left=False), norm.BertNormalizer(lowercase=False, handle_chinese_chars=False)]
SPLITS = [pre.Whitespace(), pre.WhitespaceSplit(), pre.Digits(True), pre.Digits(False), pre.CharDelimiterSplit("a")]
SPLITS += [pre.ByteLevel(add_prefix_space=True), pre.Metaspace(prepend_scheme="never")]
SPLITS += [pre.Punctuation(behavior) for behavior in BEHAVIORS]
SPLITS += [pre.Split(Regex(r"[\s[.,]]|\d{1,3}|x*$"), behavior, invert=True) for behavior in BEHAVIORS]


def reopened(reference, folder):
    reference.save(str(folder / "tokenizer.json"))
    return Tokenizer.from_file(str(folder / "tokenizer.json")), milrun.Tokenizer(folder)


@pytest.mark.parametrize("kind", KINDS)
def test_ten_thousand_strings(kind, tmp_path):
    assert_same_as(*reopened(KINDS[kind](), tmp_path))


def test_metaspace_that_marks_only_the_start(tmp_path):
    assert_same_as(*reopened(llama(pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False)), tmp_path), 1000)


def test_suffixes_and_whole_words(tmp_path):
    model, trainer = models.BPE(unk_token="<unk>"), bpe_trainer(end_of_word_suffix="</w>", limit_alphabet=100)
    suffixed = trained(model, trainer, pre_tokenizer=pre.Whitespace(), decoder=decoders.BPEDecoder())
    assert_same_as(*reopened(suffixed, tmp_path), 500, in_unicode_14)
    trainer = trainers.WordLevelTrainer(special_tokens=SPECIAL, show_progress=False)
    whole = trained(models.WordLevel(unk_token="<unk>"), trainer, pre_tokenizer=pre.Whitespace())
    assert_same_as(*reopened(whole, tmp_path), 500, in_unicode_14)


def assert_same_step(step, texts, folder):
    """Every byte is a token here, and the first of a word differs from the others, so the ids show the step's work."""
    pieces = [prefix + letter for prefix in ("", "##") for letter in pre.ByteLevel.alphabet()]
    model = models.BPE({piece: id for id, piece in enumerate(pieces)}, [], continuing_subword_prefix="##")
    reference, splits = Tokenizer(model), [step] if isinstance(step, pre.PreTokenizer) else []
    reference.pre_tokenizer = pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    if not splits:
        reference.normalizer = step
    reference, tokenizer = reopened(reference, folder)
    for text, encoding in zip(texts, reference.encode_batch_fast(texts), strict=True):
        assert tokenizer.encode(text) == encoding.ids, (step.__getstate__(), ascii(text))


def test_each_normalizer_and_pre_tokenizer(tmp_path):
    texts = in_unicode_14(varied_texts(("<s>",), 300))
    for step in NORMALIZERS + SPLITS:
        assert_same_step(step, texts, tmp_path)


@pytest.mark.parametrize(
    "step",
    [
        norm.BertNormalizer(),
        pre.BertPreTokenizer(),
        *(
            pytest.param(step, marks=pytest.mark.large)
            for step in (norm.NFC(), norm.NFKC(), norm.NFKD(), norm.StripAccents(), norm.Nmt(), pre.ByteLevel())
        ),
    ],
    ids=lambda step: type(step).__name__,
)
def test_every_character(step, tmp_path):
    """Of the planes that hold more than ideographs. The neighbours show how each one combines."""
    codes = [*range(0xD800), *range(0xE000, 0x20000), *range(0x2B000, 0x2D000), *range(0x2F800, 0x30000)]
    unit = "{}a" if type(step).__name__.startswith("Bert") else "가{0}a\u0345{0}\u0334"
    pieces = [unit.format(chr(code)) for code in [*codes, *range(0xE0000, 0xE0200)]]
    assert_same_step(step, ["".join(pieces[at : at + 16]) for at in range(0, len(pieces), 16)], tmp_path)


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "Qwen2TokenizerFast"])
def test_vocabulary_with_merges(name, tmp_path):
    reference = (qwen if "Qwen" in name else byte_level)()
    reference.model.save(str(tmp_path))
    added = {id: token.__getstate__() for id, token in reference.get_added_tokens_decoder().items()}
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": name, "added_tokens_decoder": added})
    )
    assert_same_as(reference, milrun.Tokenizer(tmp_path), 10_000 if "Qwen" in name else 1000)

    merges = tmp_path / "merges.txt"
    merges.write_bytes(b"\xef\xbb\xbf" + merges.read_bytes().replace(b"\n", b" \r\n") + b"\r\n")
    assert milrun.Tokenizer(tmp_path / "vocab.json").encode(SENTENCES[0]) == reference.encode(SENTENCES[0]).ids


def test_vocabulary_as_lines(tmp_path):
    reference = word_piece(added=[], special=["[UNK]", "[CLS]", "[SEP]"])
    reference.model.save(str(tmp_path))
    assert_same_as(reference, milrun.Tokenizer(tmp_path), 1000)


def test_tokens_and_ids(tmp_path):
    reference, tokenizer = reopened(word_piece(), tmp_path)
    assert len(tokenizer) == reference.get_vocab_size()
    for token, id in reference.get_vocab().items():
        assert (tokenizer.token_to_id(token), tokenizer.id_to_token(id)) == (id, token)
    assert tokenizer.token_to_id("no such token") is None
    assert [tokenizer.id_to_token(id) for id in (-1, len(tokenizer), 2**70)] == [None] * 3


def test_it_never_truncates_or_pads(tmp_path):
    reference = word_piece()
    wanted = reference.encode(SENTENCES[0]).ids
    reference.enable_truncation(4)
    reference.enable_padding(length=99)
    assert reopened(reference, tmp_path)[1].encode(SENTENCES[0]) == wanted


@pytest.mark.parametrize("kind", KINDS)
def test_long_runs(kind, tmp_path):
    """Quadratic work on any of these would take minutes."""
    reference, tokenizer = reopened(KINDS[kind](), tmp_path)
    for unit in ["the", " ", "\u0301\u0323"]:
        assert tokenizer.encode(unit * 500) == reference.encode(unit * 500).ids
        assert len(tokenizer.encode("a" + unit * 100_000 + "a")) > 1


@pytest.mark.trained
@pytest.mark.parametrize(
    "name",
    [
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai/whisper-tiny",
        "answerdotai/ModernBERT-large",
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-multilingual-cased",
        "google/flan-t5-small",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_published_tokenizer(name):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(name, "tokenizer.json")
    assert_same_as(Tokenizer.from_file(path), milrun.Tokenizer(path))


@pytest.mark.trained
@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "FacebookAI/roberta-base", "openai/whisper-tiny", "google-bert/bert-base-uncased"]
)
def test_published_vocabulary(name):
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(name)
    paths = [hf_hub_download(name, file) for file in reference.vocab_files_names.values() if file != "tokenizer.json"]
    assert_same_as(reference.backend_tokenizer, milrun.Tokenizer(paths[0]))
