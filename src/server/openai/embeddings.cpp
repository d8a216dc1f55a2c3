// POST /v1/embeddings
#include <openssl/evp.h>

#include <cmath>
#include <numeric>

#include "core/error.h"
#include "server/json.h"
#include "server/openai/routes.h"
#include "tasks/text/embedder.h"

namespace milrun::server::openai {
namespace {

constexpr size_t kMaxTexts = 2048;
/// Far more than any model reads. Tokenizing cannot be cancelled, so it must be short.
constexpr size_t kMaxTextBytes = 1 << 20;

std::span<const Json> texts_of(const Json& input) {
  const std::span<const Json> texts = input.is_string() ? std::span(&input, 1) : input.items();
  for (const Json& text : texts) {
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

std::string base64_string(const std::vector<float>& values) {
  const size_t size = values.size() * sizeof(float);
  std::string text((size + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(values.data()), static_cast<int>(size)));
  return '"' + text + '"';
}

}  // namespace

Response embeddings(Request& request, const Catalog& catalog) {
  const Json body = Json::parse(request.body);
  const Served& served = catalog.at(body.at("model").string());
  request.model = served.name;
  if (!served.embedder) {
    refuse(kBadRequest, "model '{}' does not embed text: {}", served.name, served.why_no_embedder);
  }
  const Json* dimensions = body.find("dimensions");
  const Json* format = body.find("encoding_format");
  const bool is_base64 = format != nullptr && format->string() == "base64";
  if (format != nullptr && !is_base64 && format->string() != "float") {
    refuse(kBadRequest, "'encoding_format' must be 'float' or 'base64', not '{}'", format->string());
  }

  const std::span<const Json> texts = texts_of(body.at("input"));
  std::string answer = fmt::format(R"({{"object":"list","model":"{}","data":[)", served.name);
  std::int64_t tokens = 0;
  for (size_t index = 0; index < texts.size(); ++index) {
    tasks::TextEmbedding embedding;
    try {
      embedding = served.embedder->embed(texts[index].string(), request.cancellation());
    } catch (const Error& error) {
      throw Error(error.kind(), fmt::format("input {}: {}", index, catalog.without_paths(error.what())));
    }
    tokens += embedding.tokens;
    std::vector<float>& values = embedding.values;
    if (dimensions != nullptr) shorten(values, dimensions->whole_number(), served.embedder->normalizes());
    append_item(answer, fmt::format(R"({{"object":"embedding","index":{},"embedding":)", index));
    if (is_base64) {
      answer += base64_string(values);
    } else {
      append_json_array(Tensor::borrow(DType::kFp32, {std::ssize(values)}, values.data()), answer);
    }
    answer += '}';
  }
  return {std::move(answer) + fmt::format(R"(],"usage":{{"prompt_tokens":{0},"total_tokens":{0}}}}})", tokens)};
}

}  // namespace milrun::server::openai
