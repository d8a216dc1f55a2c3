#include "tasks/common/digest.h"

#include <openssl/evp.h>

#include "core/error.h"

namespace milrun::tasks {

Digest::Digest(Kind kind) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!context_ || EVP_DigestInit_ex(context_.get(), kind == Kind::kSha1 ? EVP_sha1() : EVP_sha256(), nullptr) != 1)
    fail_environment("OpenSSL cannot compute {}", kind == Kind::kSha1 ? "SHA-1" : "SHA-256");
}

Digest& Digest::add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

Digest& Digest::add_part(std::string_view bytes) { return add(fmt::format("{}:", bytes.size())).add(bytes); }

std::string Digest::finish() {
  unsigned char bytes[EVP_MAX_MD_SIZE];
  unsigned int size = 0;
  EVP_DigestFinal_ex(context_.get(), bytes, &size);
  std::string text;
  for (unsigned int i = 0; i < size; ++i) text += fmt::format("{:02x}", bytes[i]);
  return text;
}

}  // namespace milrun::tasks
