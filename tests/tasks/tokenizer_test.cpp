// What only pipelines use. tests/python/test_tokenizers.py compares the rest with Hugging Face `tokenizers`.
#include "tasks/tokenizer/tokenizer.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "support/temp_dir.h"

namespace milrun::tasks {
namespace {

enum : TokenId { kSpace, kA, kLess, kS, kMore, kSpaceA, kEuro1, kEuro2, kEuro3, kStart };

Tokenizer llama_like(const test::TempDir& folder) {
  return Tokenizer(folder.write("tokenizer.json", R"({
    "added_tokens": [{"id": 9, "content": "<s>", "special": true}],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": false},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1}]},
    "model": {"type": "BPE", "byte_fallback": true, "merges": [["▁", "a"]],
      "vocab": {"▁": 0, "a": 1, "<": 2, "s": 3, ">": 4, "▁a": 5, "<0xE2>": 6, "<0x82>": 7, "<0xAC>": 8}}})"));
}

TEST(Tokenizer, PlainTextCannotSpellASpecialToken) {
  const Tokenizer tokenizer = llama_like({});
  EXPECT_EQ(tokenizer.encode("a<s>"), (TokenIds{kSpaceA, kStart}));
  EXPECT_EQ(tokenizer.encode_plain("a<s>"), (TokenIds{kSpaceA, kLess, kS, kMore}));
}

TEST(Tokenizer, KeepsOrReplacesBrokenCharacters) {
  const Tokenizer tokenizer = llama_like({});
  const TokenIds ids = {kA, kEuro1, kEuro2};
  EXPECT_EQ(tokenizer.decode_bytes(ids), "a\xE2\x82");
  EXPECT_EQ(tokenizer.decode(ids), "a\uFFFD\uFFFD");
}

TEST(Tokenizer, StreamsWholeCharacters) {
  TextStream stream(llama_like({}));
  std::vector<std::string> parts;
  for (const TokenId id : {kSpaceA, kStart, kSpaceA, kEuro1, kEuro2, kEuro3, kEuro1, kA, kEuro1, kEuro2}) {
    parts.push_back(stream.push(id));
  }
  parts.push_back(stream.finish());
  EXPECT_EQ(parts, (std::vector<std::string>{"a", "", " a", "", "", "€", "", "\uFFFDa", "", "", "\uFFFD"}));
}

TEST(Tokenizer, ReadsTheConfiguration) {
  const test::TempDir folder;
  folder.write("tokenizer_config.json", R"({"bos_token": {"content": "<s>"}, "pad_token": null, "add_bos_token": true,
    "chat_template": [{"name": "tools", "template": "T"}, {"name": "default", "template": "D"}]})");
  folder.write("special_tokens_map.json", R"({"bos_token": "a", "eos_token": "s"})");
  const Tokenizer tokenizer = llama_like(folder);
  EXPECT_EQ(tokenizer.special_token("bos_token"), "a");  // As in transformers, the older file overrules the newer.
  EXPECT_EQ(tokenizer.special_token("eos_token"), "s");
  EXPECT_EQ(tokenizer.special_token("pad_token"), "");
  EXPECT_EQ(tokenizer.chat_template(), "D");
  folder.write("chat_template.jinja", "J");
  EXPECT_EQ(llama_like(folder).chat_template(), "J");
}

}  // namespace
}  // namespace milrun::tasks
