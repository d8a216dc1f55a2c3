// The post-processors. Offsets are not kept, so all that they do is add special tokens and type ids.
#include "core/error.h"
#include "tasks/tokenizer/components.h"
#include "tasks/tokenizer/vocabulary.h"

namespace milrun::tasks {
namespace {

constexpr size_t kMostSlots = 1000;

/// Reads ["[CLS]", 101].
TokenId id_of_pair(JsonView json) {
  const std::vector<JsonView> parts = json.elements();
  if (parts.size() != 2) fail("'{}' is not a token and its id", json.key());
  return read_id(parts[1]);
}

std::vector<PostProcessor::Slot> read_template(JsonView json, JsonView special_tokens, int texts) {
  std::vector<PostProcessor::Slot> slots;
  const std::vector<JsonView> items = json.elements();
  for (const JsonView& item : items) {
    if (const JsonView text = item["Sequence"]; !text.is_null()) {
      const int index = text["id"].text() == "A" ? 0 : 1;
      if (index >= texts) fail("the template for one text names a second");
      slots.push_back({index, 0, read_id(text["type_id"])});
    } else {
      const JsonView token = item["SpecialToken"];
      const JsonView ids = special_tokens[token["id"].text()]["ids"];
      if (ids.is_null()) fail("the template names '{}', which its special_tokens lack", token["id"].text());
      for (const JsonView& id : ids.elements()) slots.push_back({-1, read_id(id), read_id(token["type_id"])});
    }
    if (slots.size() > kMostSlots || items.size() > kMostSlots) fail("the template has over {} parts", kMostSlots);
  }
  return slots;
}

PostProcessor read_one_post_processor(JsonView json) {
  const std::string_view type = json["type"].text();
  if (type == "TemplateProcessing") {
    return {read_template(json["single"], json["special_tokens"], 1),
            read_template(json["pair"], json["special_tokens"], 2)};
  }
  if (type != "BertProcessing" && type != "RobertaProcessing") fail("the post-processor '{}' is not supported", type);
  const PostProcessor::Slot start = {-1, id_of_pair(json["cls"]), 0};
  const PostProcessor::Slot end = {-1, id_of_pair(json["sep"]), 0};
  const PostProcessor::Slot first = {0, 0, 0};
  if (type == "BertProcessing") return {{start, first, end}, {start, first, end, {1, 0, 1}, {-1, end.id, 1}}};
  return {{start, first, end}, {start, first, end, end, {1, 0, 0}, end}};
}

}  // namespace

PostProcessor read_post_processor(JsonView json) {
  std::vector<JsonView> components = flatten_sequence(json, "processors");
  std::erase_if(components, [](JsonView component) { return component["type"].text() == "ByteLevel"; });
  if (components.size() > 1) fail("a sequence of post-processors that each add tokens is not supported");
  return components.empty() ? PostProcessor() : read_one_post_processor(components[0]);
}

}  // namespace milrun::tasks
