// SHA-1 and SHA-256, through OpenSSL.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace milrun::tasks {

class Digest {
 public:
  enum class Kind : std::uint8_t { kSha1, kSha256 };

  explicit Digest(Kind kind = Kind::kSha256);

  Digest& add(std::string_view bytes);
  /// Adds the length too, so that the same bytes give another digest if they are split elsewhere.
  Digest& add_part(std::string_view bytes);
  /// In lower-case hexadecimal. Nothing can be added afterwards.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace milrun::tasks
