#include "tasks/speech/families/open.h"

#include "core/error.h"
#include "tasks/speech/families/parakeet/parakeet.h"
#include "tasks/speech/families/qwen/qwen.h"
#include "tasks/speech/families/whisper/whisper.h"

namespace milrun::tasks {
namespace {

struct Family {
  std::string_view name;
  /// A bundle of this family has one of these models, and those of no other family do.
  std::vector<std::string_view> marker_models;
  std::unique_ptr<Transcriber> (*open)(const SpeechBundle&);
};

const std::vector<Family>& families() {
  static const std::vector<Family> all = {
      {"WhisperKit", {"TextDecoder", "AudioEncoder"}, open_whisperkit},
      {"Parakeet", {"JointDecisionv3", "JointDecision", "Preprocessor"}, open_parakeet},
      {"Qwen3-ASR", {"decoder_part1", "decoder_part2"}, open_qwen},
  };
  return all;
}

const Family* family_of(const SpeechBundle& bundle, std::string_view subfolder = "") {
  for (const Family& family : families()) {
    for (const std::string_view stem : family.marker_models) {
      if (bundle.find(fmt::format("{}{}", subfolder, stem))) return &family;
    }
  }
  return nullptr;
}

[[noreturn]] void fail_unknown(const ModelFolder& folder) {
  const std::string name = folder.name_of();
  if (const std::optional<ModelFolder> parent = folder.parent(); parent && is_speech_bundle(*parent)) {
    fail("{} is one part of a speech bundle; name the folder that holds it", name);
  }
  std::vector<std::string> inner;
  for (const std::string& entry : folder.entries()) {
    if (family_of({folder}, entry + "/") != nullptr) inner.push_back(entry);
  }
  if (!inner.empty()) fail("{} holds speech bundles; name one of them: {}", name, quoted_list(inner));
  std::string expected;
  for (const Family& family : families()) {
    expected += fmt::format("{}{}.mlmodelc ({})", expected.empty() ? "" : " or ", family.marker_models[0], family.name);
  }
  fail("{} is not a speech bundle: that is a folder with {}", name, expected);
}

}  // namespace

std::unique_ptr<Transcriber> open_transcriber(const SpeechBundle& bundle) {
  const Family* family = family_of(bundle);
  if (family == nullptr) fail_unknown(bundle.folder);
  return family->open(bundle);
}

bool is_speech_bundle(const ModelFolder& folder) { return family_of({.folder = folder}) != nullptr; }

}  // namespace milrun::tasks
