"""Tokenizer classes and their settings against AutoTokenizer, in transformers 4 and 5."""

import functools
import io
import json
import re
from dataclasses import dataclass, field

import pytest
import sentencepiece
from tokenizers import AddedToken, Regex, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

import milrun
from test_tokenizers import QWEN, trained, word_piece
from varied_text import SENTENCES, varied_texts

BERT = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]
ROBERTA = ["<s>", "<pad>", "</s>", "<unk>", AddedToken("<mask>", lstrip=True, special=True)]
END = "<|endoftext|>"
LANGUAGES = ["en_XX", "de_DE", "eng_Latn", "deu_Latn"]
CLIP_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
SPELLED = ("<new>", "Fresh word", "<extra>", "<image>", "<mask>", "[MASK]", "<s>", "</s>", END)
# Newer versions of `tokenizers` know letters that Debian 12's PCRE2 does not.
TEXTS = [re.sub("[\U00010000-\U0001efff\U0001fb00-\U0010ffff]", "", text) for text in varied_texts(SPELLED, 300)]
FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}


def byte_pairs(special, suffix="", **stages):
    stages = {"pre_tokenizer": pre.ByteLevel(add_prefix_space=False), "decoder": decoders.ByteLevel()} | stages
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        special_tokens=special,
        initial_alphabet=alphabet,
        end_of_word_suffix=suffix,
        show_progress=False,
    )
    return trained(models.BPE(), trainer, added=[], **stages)


def llama(special, **stages):
    trainer = trainers.BpeTrainer(
        vocab_size=1200, special_tokens=[*special, *(f"<0x{byte:02X}>" for byte in range(256))], show_progress=False
    )
    return trained(models.BPE(byte_fallback=True, fuse_unk=True, unk_token="<unk>"), trainer, added=[], **stages)


MARK_FIRST = pre.Metaspace(prepend_scheme="first", split=False)
STARTS = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)])
KINDS = {
    "uncased": lambda: word_piece(added=[], special=BERT),
    "cased": lambda: word_piece(added=[], special=BERT, normalizer=norm.BertNormalizer(lowercase=False)),
    "mpnet": lambda: word_piece(
        added=[],
        special=["[UNK]", "<s>", "</s>", "<pad>", "<mask>"],
        post_processor=processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
    ),
    "gpt2": lambda: byte_pairs([END]),
    "spaced": lambda: byte_pairs([END], pre_tokenizer=pre.ByteLevel(add_prefix_space=True)),
    "neox": lambda: byte_pairs([END, "<|padding|>"], normalizer=norm.NFC()),
    "roberta": lambda: byte_pairs(ROBERTA, post_processor=processors.RobertaProcessing(("</s>", 2), ("<s>", 0))),
    "deberta": lambda: byte_pairs([*BERT[:4], AddedToken("[MASK]", lstrip=True, special=True)]),
    "cohere": lambda: byte_pairs(["<UNK>", "<BOS_TOKEN>", "<|END_OF_TURN_TOKEN|>"]),
    "languages": lambda: byte_pairs(ROBERTA + LANGUAGES),
    "qwen": lambda: byte_pairs(
        [END],
        normalizer=norm.NFC(),
        pre_tokenizer=pre.Sequence([pre.Split(Regex(QWEN), "isolated"), pre.ByteLevel(False, use_regex=False)]),
    ),
    "bloom": lambda: byte_pairs(ROBERTA, pre_tokenizer=pre.Sequence([pre.Digits(True), pre.ByteLevel(False)])),
    "clip": lambda: byte_pairs(
        ["<|startoftext|>", END],
        "</w>",
        normalizer=norm.Lowercase(),
        pre_tokenizer=pre.Sequence([pre.Split(Regex(CLIP_WORDS), "removed", invert=True), pre.ByteLevel(False)]),
    ),
    "llama": lambda: llama(["<unk>", "<s>", "</s>"], pre_tokenizer=MARK_FIRST, post_processor=STARTS),
    "unframed": lambda: llama(["<unk>", "<s>", "</s>"], pre_tokenizer=MARK_FIRST),
    "gemma": lambda: llama(["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"], normalizer=norm.Replace(" ", "▁")),
}


@dataclass
class Case:
    """`name` is a class, or in lower case a model type. With `five_differs`, milrun sides with transformers 4."""

    name: str
    kind: str
    config: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    bare: bool = False
    five_differs: bool = False

    def __str__(self):
        return "-".join([self.name, self.kind, *self.config, *self.files, *["bare"] * self.bare])

    def write(self, folder):
        tokenizer = tokenizer_of(self.kind)
        if self.bare:
            tokenizer.model.save(str(folder))
        else:
            tokenizer.save(str(folder / "tokenizer.json"))
        files = {"tokenizer_config": self.config | {"tokenizer_class": self.name}}
        if self.name.islower():
            files = {"tokenizer_config": self.config, "config": {"model_type": self.name}}
        for name, content in (files | self.files).items():
            (folder / f"{name}.json").write_text(json.dumps(content))


@functools.cache
def tokenizer_of(kind):
    return KINDS[kind]()


def listed(content, **flags):
    return {"content": content, "special": False} | FLAGS | flags


BERT_SETTINGS = [{}, {"do_lower_case": False}, {"do_lower_case": True, "strip_accents": False}]
BERT_SETTINGS += [{"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False}]
PREFIXES = [{}, {"add_prefix_space": True}]
ENDS = [{"add_bos_token": bos, "add_eos_token": eos} for bos in (True, False) for eos in (True, False)]
NEW_TOKENS = [
    {"config": {"pad_token": "<new>", "additional_special_tokens": ["<extra>"]}},
    {"config": {"sep_token": {"__type": "AddedToken", "content": "<new>"} | FLAGS | {"lstrip": True}}},
    {"config": {"split_special_tokens": True}},
    {"config": {"added_tokens_decoder": {"0": listed(END, rstrip=True, special=True)}}},
    {"config": {"added_tokens_decoder": {"7001": listed("<new>"), "7000": listed("Fresh word", normalized=True)}}},
    {"config": {"added_tokens_decoder": {}}, "files": {"added_tokens": {"<new>": 900}}},
    {"files": {"added_tokens": {"<new>": 901, "Fresh word": 900}}},
    {"config": {"pad_token": "<extra>"}, "files": {"special_tokens_map": {"pad_token": "<new>"}}},
    {"files": {"special_tokens_map": {"additional_special_tokens": ["<extra>", "<new>"]}}},
]
CASES = [
    *(
        Case(name, kind, settings, bare=bare)
        for name in ("BertTokenizer", "DistilBertTokenizerFast", "electra")
        for kind, bare in (("uncased", False), ("cased", False), ("cased", True))
        for settings in BERT_SETTINGS
    ),
    *(Case("MPNetTokenizer", "mpnet", settings, bare=bare) for settings in BERT_SETTINGS[:3] for bare in (False, True)),
    Case("BertTokenizer", "cased", {"unk_token": "[MASK]"}, bare=True),
    *(Case("PreTrainedTokenizerFast", "cased", settings) for settings in [*BERT_SETTINGS[2:], ENDS[0]]),
    *(
        # transformers 5 does not let the mask of a bare vocabulary take the space before it.
        Case(name, kind, settings, bare=bare, five_differs=bare and kind == "roberta")
        for name, kind in [
            ("GPT2Tokenizer", "gpt2"),
            ("gptj", "spaced"),
            ("CodeGenTokenizer", "gpt2"),
            ("RobertaTokenizer", "roberta"),
            ("bart", "roberta"),
            ("LongformerTokenizerFast", "roberta"),
        ]
        for settings in PREFIXES
        for bare in (False, True)
    ),
    Case("PreTrainedTokenizerFast", "gpt2", PREFIXES[1]),
    Case("GPT2Tokenizer", "gpt2", ENDS[0]),
    Case("DebertaTokenizer", "deberta", PREFIXES[1], five_differs=True),
    Case("CohereTokenizerFast", "cohere", PREFIXES[1] | ENDS[0], five_differs=True),
    Case("BloomTokenizerFast", "bloom", PREFIXES[1], five_differs=True),
    *(Case("GPTNeoXTokenizer", "neox", settings) for settings in PREFIXES),
    Case("GPTNeoXTokenizer", "neox", ENDS[0], five_differs=True),
    *(Case("Qwen2Tokenizer", "qwen", bare=bare) for bare in (False, True)),
    *(Case(name, "clip", bare=True) for name in ("CLIPTokenizer", "clip")),
    Case("LlamaTokenizer", "llama"),
    Case("llama", "unframed", five_differs=True),
    *(Case("LlamaTokenizerFast", "llama", settings, five_differs=settings != ENDS[1]) for settings in ENDS),
    *(Case("LlamaTokenizerFast", "unframed", settings, five_differs=settings != ENDS[3]) for settings in ENDS),
    *(Case("GemmaTokenizer", "gemma", settings, five_differs=settings != ENDS[3]) for settings in ENDS),
    Case("MBartTokenizerFast", "languages", {"src_lang": "de_DE"}, five_differs=True),
    Case("MBart50TokenizerFast", "languages", five_differs=True),
    Case("NllbTokenizerFast", "languages", {"src_lang": "deu_Latn", "legacy_behaviour": True}, five_differs=True),
    Case("NllbTokenizerFast", "languages", five_differs=True),
    *(Case(name, "gpt2", **more) for name in ("GPT2Tokenizer", "PreTrainedTokenizerFast") for more in NEW_TOKENS),
]


def assert_same_ids(folder, reference, texts=TEXTS):
    tokenizer = milrun.Tokenizer(folder)
    for text, ids in zip(texts, reference(texts).input_ids, strict=True):
        assert tokenizer.encode(text) == ids, ascii(text)
    assert tokenizer.encode(*SENTENCES[:2]) == reference(*SENTENCES[:2]).input_ids


def load(folder, version):
    import transformers

    assert transformers.__version__.startswith(f"{version}.")
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.torch
@pytest.mark.parametrize("case", CASES, ids=str)
def test_transformers_4(case, tmp_path):
    case.write(tmp_path)
    assert_same_ids(tmp_path, load(tmp_path, 4))


@pytest.mark.upstream
@pytest.mark.parametrize("case", [case for case in CASES if not case.five_differs], ids=str)
def test_transformers_5(case, tmp_path):
    case.write(tmp_path)
    assert_same_ids(tmp_path, reference := load(tmp_path, 5))
    reference.save_pretrained(tmp_path / "saved")
    assert_same_ids(tmp_path / "saved", load(tmp_path / "saved", 5))


@pytest.mark.torch
@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_llama_with_its_sentencepiece_model(add_prefix_space, legacy, tmp_path):
    """For this setting, transformers 4 converts that model again."""
    import transformers

    model = io.BytesIO()
    options = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES), model_writer=model, vocab_size=700, **options
    )
    (tmp_path / "tokenizer.model").write_bytes(model.getvalue())
    transformers.LlamaTokenizerFast(str(tmp_path / "tokenizer.model"), legacy=not legacy).save_pretrained(tmp_path)
    config = json.loads((path := tmp_path / "tokenizer_config.json").read_text())
    path.write_text(json.dumps(config | {"add_prefix_space": add_prefix_space, "legacy": legacy}))
    assert_same_ids(tmp_path, load(tmp_path, 4))
