// POST /v1/embeddings
#include <openssl/evp.h>

#include <cmath>
#include <numeric>

#include "core/error.h"
#include "server/base/request_json.h"
#include "server/openai/routes.h"
#include "tasks/kinds.h"

namespace milrun::server::openai {
namespace {

constexpr size_t kMaxTexts = 2048;

std::vector<RequestJson> texts_of(const RequestJson& input) {
  std::vector<RequestJson> texts = input.is_string() ? std::vector{input} : input.items();
  for (const RequestJson& text : texts) {
    if (!text.is_string()) {
      refuse(kBadRequest, "'input' must hold strings: token ids would be those of another tokenizer than the model's");
    }
    if (text.string().empty() || text.string().size() > kMaxTextBytes) {
      refuse(kBadRequest, "input {} has {} bytes; expected from 1 to {}", &text - texts.data(), text.string().size(),
             kMaxTextBytes);
    }
  }
  if (texts.empty() || texts.size() > kMaxTexts) {
    refuse(kBadRequest, "'input' has {} texts; expected from 1 to {}", texts.size(), kMaxTexts);
  }
  return texts;
}

/// Keeps the first values.
void shorten(std::vector<float>& values, std::uint64_t count, bool normalize) {
  if (count == 0 || count > values.size())
    refuse(kBadRequest, "'dimensions' must be from 1 to {}, not {}", values.size(), count);
  if (count == values.size()) return;
  values.resize(count);
  if (!normalize) return;
  const double length = std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  for (float& value : values) value /= length > 0 ? length : 1;
}

std::string base64_of(const std::vector<float>& values) {
  const size_t size = values.size() * sizeof(float);
  std::string text((size + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(values.data()), static_cast<int>(size)));
  return text;
}

}  // namespace

Response embeddings(Request& request, const Catalog& catalog) {
  const RequestJson body = RequestJson::parse(request.body);
  const Served& served = catalog.at(body.at("model").string());
  request.model = served.name;
  const auto* task = served.task<tasks::EmbedTextTask>();
  if (task == nullptr) {
    refuse(kBadRequest, "model '{}' does not embed text: {}", served.name,
           served.task_failed ? "the server's log says why, such as a pooling that no file settles"
                              : "that takes token ids in, vectors out, and a tokenizer");
  }
  const std::optional<RequestJson> dimensions = body.find("dimensions");
  const std::optional<RequestJson> format = body.find("encoding_format");
  const bool is_base64 = format && format->string() == "base64";
  if (format && !is_base64 && format->string() != "float") {
    refuse(kBadRequest, "'encoding_format' must be 'float' or 'base64', not '{}'", format->string());
  }

  const std::vector<RequestJson> texts = texts_of(body.at("input"));
  JsonWriter json;
  json.begin_object().member("object", "list").member("model", served.name).key("data").begin_array();
  std::int64_t tokens = 0;
  for (size_t index = 0; index < texts.size(); ++index) {
    tasks::TextEmbedding embedding;
    try {
      embedding = task->pipeline->embed(texts[index].string(), request.cancellation());
    } catch (const Error& error) {
      throw Error(error.kind(), fmt::format("input {}: {}", index, catalog.without_paths(error.what())));
    }
    tokens += embedding.tokens;
    std::vector<float>& values = embedding.values;
    if (dimensions) shorten(values, dimensions->whole_number(), task->pipeline->normalizes());
    json.begin_object().member("object", "embedding").member("index", index).key("embedding");
    is_base64 ? json.value(base64_of(values))
              : json.tensor(Tensor::borrow(DType::kFp32, {std::ssize(values)}, values.data()));
    json.end_object();
  }
  json.end_array().key("usage").begin_object().member("prompt_tokens", tokens).member("total_tokens", tokens);
  return {std::move(json.end_object().end_object()).text()};
}

}  // namespace milrun::server::openai
