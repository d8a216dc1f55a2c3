#include "fuzz/targets.h"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "core/error.h"
#include "formats/npy.h"
#include "formats/npy_rows.h"
#include "fuzz/outcome.h"
#include "milrun/memory.h"
#include "tasks/language/chat_template.h"
#include "tasks/tokenizer/tokenizer.h"

namespace milrun::fuzz {
namespace {

/// Small enough that whatever fits is also quick.
constexpr size_t kMostMemory = 8 << 20;

std::string read_arrays(const Files& files, Folder& folder) {
  outcome_of("strings", [&] { return std::to_string(formats::parse_npy_strings(files[0].contents).size()); });
  outcome_of("rows", [&] {
    for (const auto& [name, rows] : formats::NpyRows::open(folder.fill(files) / files[0].name)) {
      const std::int64_t count = rows->shape().empty() ? 0 : rows->shape()[0];
      for (const std::int64_t index : {count / 2, count - 1, std::int64_t{0}}) {
        if (count > 0) rows->row(index);
      }
      rows->whole();
    }
    return std::string();
  });
  return outcome_of("read", [&] {
    const std::string& bytes = files[0].contents;
    const formats::Npz npz = formats::is_npy(bytes) ? formats::Npz{{{"array", formats::parse_npy(bytes)}}}
                                                    : formats::read_npz(folder.fill(files) / files[0].name);
    formats::write_npz(npz, [](std::string_view /*piece*/) {});
    std::string text = summary_of(npz.arrays);
    for (const auto& entry : npz.arrays) {
      for (const DType dtype : {DType::kFp16, DType::kInt32, DType::kBool}) {
        text += outcome_of(" converted", [&] { return summary_of({{entry.first, entry.second.to(dtype)}}); });
      }
    }
    return text;
  });
}

std::string use_tokenizer(const Files& files, Folder& folder) {
  constexpr tasks::TokenId kFirstIds = 40;
  return outcome_of("tokenizer", [&] {
    const tasks::Tokenizer tokenizer(folder.fill(files) / files[0].name);
    const std::string* given = contents_of(files, "text");
    const std::string text = given != nullptr ? *given : "a b";
    tasks::TokenIds ids = tokenizer.encode(text);
    std::string outcome = "ids";
    for (const tasks::TokenId id : ids) outcome += fmt::format(" {}", id);
    outcome += fmt::format("; text '{}'", tokenizer.decode(ids, false));

    tokenizer.with_special_tokens(tokenizer.encode_plain(text), ids);
    for (tasks::TokenId id = -1; id < kFirstIds; ++id) ids.push_back(id);
    ids.insert(ids.end(), {tokenizer.size() - 1, tokenizer.size()});
    tokenizer.decode(ids);
    tasks::TextStream stream(tokenizer);
    for (const tasks::TokenId id : ids) stream.push(id);
    stream.finish();
    return outcome;
  });
}

std::string run_template(const Files& files, Folder& /*folder*/) {
  return outcome_of("prompt", [&] {
    const tasks::ChatTemplate chat(files[0].contents, {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
    const std::vector<tasks::ChatMessage> messages{{"user", " Hé "}, {"assistant", "Yes"}, {"user", "Why?"}};
    return chat.render(messages);
  });
}

constexpr Target kTargets[] = {
    {"mil", "model.mil", read_model},
    {"weights", "model.mil", run_model},
    {"description", "model.mil", read_model},
    {"protobuf", "model.mlmodel", read_model},
    {"arrays", "arrays.npz", read_arrays},
    {"tokenizer", "tokenizer.json", use_tokenizer},
    {"template", "chat.jinja", run_template},
    {"requests", "head", answer_request},
    {"run", "model.mil", run_model},
    {"images", "image", read_image},
    {"audio", "audio", read_audio},
    {"lists", "list.csv", read_items},
    {"networks", "model.mlmodel", run_older_model},
    {"stages", "model.mlmodel", run_older_model},
    {"compiled", "coremldata.bin", run_older_model},
    {"photos", "model.mlmodel", run_photo_tasks},
    {"tables", "rows.csv", read_table},
};

}  // namespace

const Target& prepare_target(std::string_view name) {
  set_max_memory(kMostMemory);
  const Target* found = std::ranges::find(kTargets, name, &Target::name);
  if (found == std::end(kTargets)) throw std::invalid_argument(fmt::format("there is no target '{}'", name));
  return *found;
}

}  // namespace milrun::fuzz
