// MP3, straight through libmpg123. libsndfile stops at the length that it estimates, which for a file of variable bit
// rate without an index, or for joined files, can be a small part of the whole.

#include <mpg123.h>
#include <sys/types.h>

#include <new>
#include <utility>

#include "core/error.h"
#include "tasks/audio/decoder.h"

namespace milrun::tasks {
namespace {

class Mp3Decoder final : public Decoder {
 public:
  explicit Mp3Decoder(const std::shared_ptr<Bytes>& bytes) : cursor_(bytes, 0, *bytes->size()) {
    if (!handle_) throw std::bad_alloc();
    mpg123_param(handle_.get(), MPG123_ADD_FLAGS,
                 MPG123_QUIET | MPG123_GAPLESS | MPG123_FORCE_FLOAT | MPG123_SKIP_ID3V2, 0);
    mpg123_param(handle_.get(), MPG123_RESYNC_LIMIT, -1, 0);
    // libmpg123 gets no seek function, so that it cannot estimate a length from the file's size. Any length that it
    // reports then comes from an index.
    mpg123_replace_reader_handle(
        handle_.get(),
        [](void* data, void* to, size_t count) -> ssize_t { return static_cast<ByteCursor*>(data)->read(to, count); },
        nullptr, nullptr);
    long hertz = 0;
    int encoding = 0;
    const bool opened = mpg123_open_handle(handle_.get(), &cursor_) == MPG123_OK &&
                        mpg123_getformat(handle_.get(), &hertz, &channels, &encoding) == MPG123_OK;
    cursor_.check();
    if (!opened || encoding != MPG123_ENC_FLOAT_32) return;
    rate = static_cast<double>(hertz);
    // Later frames of another rate or channel count are converted to those of the first.
    mpg123_format_none(handle_.get());
    mpg123_format(handle_.get(), hertz, channels, encoding);
    if (const std::int64_t length = mpg123_length(handle_.get()); length > 0) frames = length;
  }

  std::int64_t read(float* to, std::int64_t count) override {
    const std::size_t frame_size = channels * sizeof(float);
    std::size_t size = 0;
    int status = MPG123_OK;
    while (size == 0 && (status == MPG123_OK || status == MPG123_NEW_FORMAT)) {
      status = mpg123_read(handle_.get(), to, count * frame_size, &size);
    }
    cursor_.check();
    done_ += size / frame_size;
    if (size > 0) return size / frame_size;
    // Encoders differ on whether the frame that holds the index counts.
    if (frames && done_ + kLargestFrame < *frames) fail_truncated(done_, *frames, rate);
    if (cursor_.position() < cursor_.size()) {
      fail_input("is damaged after {:.3f} s: {}", done_ / rate, mpg123_strerror(handle_.get()));
    }
    return 0;
  }

 private:
  static constexpr int kLargestFrame = 1152;

  ByteCursor cursor_;
  std::unique_ptr<mpg123_handle, void (*)(mpg123_handle*)> handle_{mpg123_new(nullptr, nullptr), mpg123_delete};
  std::int64_t done_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> open_mp3(const std::shared_ptr<Bytes>& bytes) {
  auto decoder = std::make_unique<Mp3Decoder>(bytes);
  if (decoder->rate == 0) return nullptr;
  return decoder;
}

}  // namespace milrun::tasks
