#include "server/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>

#include "core/ascii.h"

namespace milrun::server {

void inflate_body(Request& request, size_t limit) {
  const std::string coding = lower_case(request.header("content-encoding"));
  if (coding.empty() || coding == "identity") return;
  if (coding != "gzip" && coding != "deflate") {
    refuse(kUnsupportedMediaType, "the Content-Encoding is '{}'; the server reads 'gzip' and 'deflate'", coding);
  }

  constexpr int kEitherHeader = 32;
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ender(&stream, inflateEnd);

  std::string body;
  std::array<char, 64 << 10> piece;
  std::string_view unread = request.body;
  for (int result = Z_OK; result != Z_STREAM_END || !unread.empty();) {
    // A gzip file may be several, one after another.
    if (result == Z_STREAM_END) inflateReset(&stream);
    const size_t offered = std::min(unread.size(), piece.size());
    stream.next_in = reinterpret_cast<const Bytef*>(unread.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    result = inflate(&stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) {
      refuse(kBadRequest, "the body is not valid {}: {}", coding,
             stream.msg != nullptr ? stream.msg : "it is cut short");
    }
    unread.remove_prefix(offered - stream.avail_in);
    const size_t count = piece.size() - stream.avail_out;
    if (body.size() + count > limit)
      refuse(kContentTooLarge, "the body inflates to more than the limit of {} bytes", limit);
    body.append(piece.data(), count);
  }
  request.body = std::move(body);
}

}  // namespace milrun::server
