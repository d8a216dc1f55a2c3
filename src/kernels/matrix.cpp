#include "kernels/matrix.h"

#include <algorithm>
#include <array>

#include "core/buffer.h"
#include "kernels/convert.h"
#include "kernels/decode.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matrix.cpp"
#include <hwy/foreach_target.h>

#include "kernels/transpose-inl.h"

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(transpose_matrix);

void read_run(const Matrix& matrix, int64_t offset, int64_t count, float* out) {
  if (matrix.stored != nullptr) {
    decode_floats(*matrix.stored, matrix.first + offset, count, out);
  } else if (matrix.fp16 != nullptr) {
    widen_to_floats(DType::kFp16, matrix.fp16, offset, count, out);
  } else {
    std::copy_n(matrix.data + offset, count, out);
  }
}

/// Reads in the order of storage: `outer` is the rows of a row-major matrix, and else its columns.
void read_as_stored(const Matrix& matrix, Range outer, Range inner, float* out, int64_t stride) {
  if (matrix.source != nullptr) return matrix.source->read(outer, inner, out, stride);
  const int64_t from_stride = is_row_major(matrix) ? matrix.row_stride : matrix.k_stride;
  if (matrix.k_offsets == nullptr && from_stride == inner.count && stride == from_stride) {
    read_run(matrix, outer.first * from_stride + inner.first, outer.count * from_stride, out);
    return;
  }
  for (int64_t i = outer.first; i < outer.end(); ++i, out += stride) {
    read_run(matrix, (matrix.k_offsets != nullptr ? matrix.k_offsets[i] : i * from_stride) + inner.first, inner.count,
             out);
  }
}

/// The same, but it writes the transpose.
void read_across(const Matrix& matrix, Range outer, Range inner, float* out, int64_t stride) {
  if (const float* floats = floats_of(matrix); floats != nullptr && matrix.k_offsets == nullptr) {
    const int64_t from_stride = is_row_major(matrix) ? matrix.row_stride : matrix.k_stride;
    transpose(floats + outer.first * from_stride + inner.first, from_stride, outer.count, inner.count, out, stride);
    return;
  }
  constexpr int64_t kStrip = 16;
  thread_local Buffer scratch;
  auto* strip = scratch.reserve_for<float>(kStrip * inner.count);
  for (int64_t i = 0; i < outer.count; i += kStrip) {
    const int64_t count = std::min(kStrip, outer.count - i);
    read_as_stored(matrix, {outer.first + i, count}, inner, strip, inner.count);
    transpose(strip, inner.count, count, inner.count, out + i, stride);
  }
}

const std::byte* plain_bytes(const Matrix& matrix, DType dtype) {
  const Dense* dense =
      is_plain_constant(matrix) && matrix.stored->dtype == dtype ? matrix.stored->as<Dense>() : nullptr;
  return dense != nullptr ? dense->bytes.data() : nullptr;
}

/// A list, in which `others` holds the entry for the next key.
struct KeyedCaches {
  CacheKey key;
  std::vector<DerivedCache> caches;
  std::unique_ptr<DerivedCache> others = std::make_unique<DerivedCache>();
};

}  // namespace

void read_rows(const Matrix& matrix, Range rows, Range columns, float* out, int64_t stride) {
  if (is_row_major(matrix)) {
    read_as_stored(matrix, rows, columns, out, stride);
  } else {
    read_across(matrix, columns, rows, out, stride);
  }
}

void read_columns(const Matrix& matrix, Range rows, Range columns, float* out, int64_t stride) {
  if (is_row_major(matrix)) {
    read_across(matrix, rows, columns, out, stride);
  } else {
    read_as_stored(matrix, columns, rows, out, stride);
  }
}

const float* floats_of(const Matrix& matrix) {
  if (matrix.stored == nullptr) return matrix.data;
  const std::byte* bytes = plain_bytes(matrix, DType::kFp32);
  return bytes != nullptr ? reinterpret_cast<const float*>(bytes) + matrix.first : nullptr;
}

const uint16_t* fp16_of(const Matrix& matrix) {
  if (matrix.stored == nullptr) return matrix.fp16;
  const std::byte* bytes = plain_bytes(matrix, DType::kFp16);
  return bytes != nullptr ? reinterpret_cast<const uint16_t*>(bytes) + matrix.first : nullptr;
}

std::span<const std::byte> stored_bytes_of(const Matrix& matrix, Range rows) {
  const Constant* bulk = matrix.stored;
  if (!is_plain_constant(matrix) || !is_row_major(matrix)) return {};
  if (const auto* sum = bulk->as<Summed>()) bulk = sum->first.get();
  if (const auto* affine = bulk->as<Affine>()) bulk = affine->data.get();
  if (const auto* palette = bulk->as<Palette>()) bulk = palette->indices.get();
  const Dense* dense = bulk->as<Dense>();
  if (dense == nullptr) return {};
  const auto byte_of = [&](int64_t row) {
    return std::min<size_t>((matrix.first + row * matrix.row_stride) * bits_of(bulk->dtype) / 8, dense->bytes.size());
  };
  return dense->bytes.subspan(byte_of(rows.first), byte_of(rows.end()) - byte_of(rows.first));
}

const DerivedCache& cache_for(const DerivedCache& parent, const CacheKey& key, int64_t index, int64_t count) {
  for (const DerivedCache* cache = &parent;;) {
    const KeyedCaches& entry =
        cache->get<KeyedCaches>([&] { return KeyedCaches{key, std::vector<DerivedCache>(count)}; });
    if (entry.key == key) return entry.caches.at(index);
    cache = entry.others.get();
  }
}

const DerivedCache& cache_of(const Matrix& matrix, int64_t rows, int64_t k, int64_t variant) {
  if (matrix.source != nullptr) return cache_for(*matrix.source->cache, {variant});
  // A constant may hold several matrices of one size, such as the groups of a convolution.
  const int64_t size = rows * k;
  return cache_for(matrix.stored->derived, {rows, k, matrix.row_stride, matrix.k_stride, matrix.first % size, variant},
                   matrix.first / size, matrix.stored->shape.count() / size);
}

void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to, int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(transpose_matrix)(from, from_stride, rows, columns, to, to_stride);
}

}  // namespace milrun::kernels
#endif
