// Which family a folder holds, and opening its models.
#include <algorithm>
#include <system_error>

#include "core/error.h"
#include "tasks/speech/transcriber.h"

namespace milrun::tasks {
namespace {

struct Family {
  std::string_view name;
  /// A bundle of this family has one of these models, and those of no other family do.
  std::vector<std::string_view> telltales;
  std::unique_ptr<Transcriber> (*open)(const SpeechBundle&);
};

const std::vector<Family>& families() {
  static const std::vector<Family> all = {};
  return all;
}

const Family* family_of(const SpeechBundle& bundle) {
  for (const Family& family : families()) {
    if (std::ranges::any_of(family.telltales, [&](std::string_view stem) { return bundle.find(stem).has_value(); })) {
      return &family;
    }
  }
  return nullptr;
}

[[noreturn]] void fail_unknown(const std::filesystem::path& folder) {
  std::error_code error;
  if (!std::filesystem::exists(folder, error)) fail_environment("{}: there is no such folder", folder.string());
  const std::filesystem::path parent = (folder / "").parent_path().parent_path();
  if (is_speech_bundle(parent.empty() ? "." : parent)) {
    fail("{} is one part of a speech bundle; name the folder that holds it", folder.string());
  }
  std::vector<std::string> inner;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (is_speech_bundle(entry.path())) inner.push_back(entry.path().filename().string());
  }
  std::ranges::sort(inner);
  if (!inner.empty()) fail("{} holds speech bundles; name one of them: {}", folder.string(), quoted_list(inner));
  std::string expected;
  for (const Family& family : families()) {
    expected += fmt::format("{}{}.mlmodelc ({})", expected.empty() ? "" : " or ", family.telltales[0], family.name);
  }
  fail("{} is not a speech bundle: that is a folder with {}", folder.string(), expected);
}

void require_features(const std::filesystem::path& path, std::string_view kind, const std::vector<Feature>& features,
                      const std::vector<std::string>& required) {
  std::vector<std::string> names;
  names.reserve(features.size());
  for (const Feature& feature : features) names.push_back(feature.name);
  for (const std::string& name : required) {
    if (std::ranges::find(names, name) != names.end()) continue;
    fail("{} has no {} '{}', which this kind of bundle needs; it has {}", path.string(), kind, name,
         quoted_list(names));
  }
}

}  // namespace

std::optional<std::filesystem::path> SpeechBundle::find(std::string_view stem) const {
  for (const std::string_view extension : {".mlmodelc", ".mlpackage"}) {
    std::filesystem::path path = folder / fmt::format("{}{}", stem, extension);
    if (std::error_code error; std::filesystem::exists(path, error)) return path;
  }
  return std::nullopt;
}

Model SpeechBundle::open(std::string_view stem, const std::vector<std::string>& inputs,
                         const std::vector<std::string>& outputs) const {
  const std::optional<std::filesystem::path> path = find(stem);
  if (!path) fail("{} has no {}.mlmodelc, which this kind of bundle needs", folder.string(), stem);
  Model model(*path, options);
  require_features(*path, "input", model.function().inputs, inputs);
  require_features(*path, "output", model.function().outputs, outputs);
  return model;
}

std::unique_ptr<Transcriber> open_transcriber(const SpeechBundle& bundle) {
  const Family* family = family_of(bundle);
  if (family == nullptr) fail_unknown(bundle.folder);
  return family->open(bundle);
}

bool is_speech_bundle(const std::filesystem::path& folder) { return family_of({.folder = folder}) != nullptr; }

}  // namespace milrun::tasks
