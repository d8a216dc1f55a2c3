#include "backends/gpu/weights.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/buffer.h"
#include "core/file_mapping.h"
#include "core/half.h"
#include "kernels/convert.h"
#include "kernels/decode.h"

namespace milrun::backends {
namespace {

/// The digits of a block's number, as in `Blocks`.
struct BlockDigit {
  int64_t span;
  int64_t count;
};

/// `counts` has the number of blocks along each axis of `shape`.
std::vector<BlockDigit> digits_of(const Shape& shape, const Shape& counts) {
  std::vector<BlockDigit> digits;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (counts[axis] == 1) continue;
    const BlockDigit digit{.span = shape.count(axis, shape.rank()) / counts[axis], .count = counts[axis]};
    if (!digits.empty() && digits.back().span == digit.span * digit.count) {
      digits.back() = {.span = digit.span, .count = digits.back().count * digit.count};
    } else {
      digits.push_back(digit);
    }
  }
  return digits;
}

bool has_few_digits(const Shape& shape, const Shape& counts) {
  return digits_of(shape, counts).size() <= std::size(Blocks{}.spans);
}

bool is_packed(const Constant& constant) {
  return constant.as<Dense>() != nullptr && is_integer(constant.dtype) && bits_of(constant.dtype) <= 8;
}

/// The parts of a constant in the order in which kernels apply them.
struct WeightParts {
  const Constant* data = nullptr;  ///< Levels, indices, or elements of any form, which are then expanded.
  const Palette* palette = nullptr;
  const Affine* affine = nullptr;
  const Sparse* outliers = nullptr;
};

WeightParts parts_of(const Constant& constant) {
  if (!is_float(constant.dtype)) return {.data = &constant};
  WeightParts parts{.data = &constant};
  if (const auto* sparse = constant.as<Sparse>()) return {.outliers = sparse};
  if (const auto* sum = constant.as<Summed>(); sum != nullptr && sum->second->as<Sparse>() != nullptr)
    parts = {.data = sum->first.get(), .outliers = sum->second->as<Sparse>()};
  const Constant* inner = parts.data;
  const auto* affine = inner->as<Affine>();
  if (affine != nullptr && has_few_digits(constant.shape, affine->scale->shape)) inner = affine->data.get();
  const auto* palette = inner->as<Palette>();
  if (palette != nullptr && is_packed(*palette->indices) && has_few_digits(constant.shape, palette->table->shape)) {
    parts.palette = palette;
  } else if (!is_packed(*inner)) {
    return parts;
  }
  if (inner != parts.data) parts.affine = affine;
  parts.data = parts.palette != nullptr ? palette->indices.get() : inner;
  return parts;
}

AllocationPtr upload_dense(Gpu& gpu, const Constant& constant) {
  const Dense& dense = *constant.as<Dense>();
  AllocationPtr copy =
      gpu.upload_shared(dense.bytes.first(stored_bytes(constant.dtype, constant.shape.count())), dense.owner);
  // A GPU that shares the CPU's memory would otherwise hold the weights twice.
  if (const auto file = FileMapping::of(dense.owner)) file->evict(dense.bytes);
  return copy;
}

AllocationPtr upload_words(Gpu& gpu, const Constant& constant) {
  if (kernels::is_stored_as_words(constant)) return upload_dense(gpu, constant);
  const size_t bytes = constant.shape.count() * sizeof(Word);
  const Buffer words(bytes);
  kernels::decode(constant, 0, constant.shape.count(), words.data());
  return gpu.upload({words.data(), bytes});
}

/// Calls `visit` with the elements as floats, a strip at a time, until it returns false.
bool all_strips(const Constant& constant, FunctionRef<bool(int64_t first, std::span<const float>)> visit) {
  constexpr int64_t kStrip = 4096;
  std::vector<float> strip(kStrip);
  for (int64_t first = 0; first < constant.shape.count(); first += kStrip) {
    const int64_t count = std::min(kStrip, constant.shape.count() - first);
    kernels::decode_floats(constant, first, count, strip.data());
    if (!visit(first, {strip.data(), static_cast<size_t>(count)})) return false;
  }
  return true;
}

bool all_elements(const Constant& constant, bool (*test)(float)) {
  return all_strips(constant, [&](int64_t, std::span<const float> strip) { return std::ranges::all_of(strip, test); });
}

/// The narrower storage if it loses nothing.
Storage storage_for(const Constant& constant) {
  const bool fits = (constant.dtype == DType::kFp16 && constant.as<Dense>() != nullptr) || is_packed(constant) ||
                    all_elements(constant, [](float x) { return round_to_half(x) == x; });
  return fits ? Storage::kHalves : Storage::kWords;
}

class WeightUploader {
 public:
  WeightUploader(Gpu& gpu, const Constant& constant) : gpu_(gpu), constant_(constant) {}

  DeviceWeight upload() && {
    const WeightParts parts = parts_of(constant_);
    if (parts.palette != nullptr || parts.affine != nullptr) {
      set(Setting::kStorage, is_signed_integer(parts.data->dtype) ? Storage::kSigned : Storage::kUnsigned);
      set(Setting::kBits, bits_of(parts.data->dtype));
      weight_.params.data = keep(upload_dense(gpu_, *parts.data));
    } else if (!is_float(constant_.dtype)) {
      set(Setting::kStorage, Storage::kWords);
      weight_.params.data = keep(upload_words(gpu_, constant_));
    } else if (parts.data != nullptr) {
      weight_.params.data = add_floats(Setting::kStorage, *parts.data);
    }
    if (parts.palette != nullptr) add_table(*parts.palette);
    if (parts.affine != nullptr) add_scales(*parts.affine);
    if (parts.outliers != nullptr) add_outliers(*parts.outliers);
    return std::move(weight_);
  }

 private:
  template <class Value>
  void set(Setting setting, Value value) {
    weight_.settings.emplace_back(setting, static_cast<std::uint32_t>(value));
  }

  Address keep(AllocationPtr array) {
    const std::uint64_t address = weight_.arrays.emplace_back(std::move(array))->start;
    return {.low = static_cast<uint>(address), .high = static_cast<uint>(address >> 32U)};
  }

  Address add_floats(const Constant& floats, Storage storage) {
    const DType dtype = storage == Storage::kHalves ? DType::kFp16 : DType::kFp32;
    if (floats.dtype == dtype && floats.as<Dense>() != nullptr) return keep(upload_dense(gpu_, floats));
    const size_t size = stored_bytes(dtype, floats.shape.count());
    const Buffer bytes(size);
    all_strips(floats, [&](int64_t first, std::span<const float> strip) {
      kernels::narrow(dtype, strip.data(), std::ssize(strip), bytes.data() + stored_bytes(dtype, first));
      return true;
    });
    return keep(gpu_.upload({bytes.data(), size}));
  }

  Address add_floats(Setting setting, const Constant& floats) {
    const bool is_fp32 = floats.dtype == DType::kFp32 && floats.as<Dense>() != nullptr;
    const Storage storage = is_fp32 ? Storage::kWords : storage_for(floats);
    set(setting, storage);
    return add_floats(floats, storage);
  }

  Blocks add_blocks(Setting terms, const Shape& counts) {
    const std::vector<BlockDigit> digits = digits_of(constant_.shape, counts);
    set(terms, digits.size());
    Blocks blocks{};
    for (size_t i = 0; i < digits.size(); ++i) {
      blocks.spans[i] = divisor_of(digits[i].span);
      blocks.counts[i] = divisor_of(digits[i].count);
      weight_.has_octets = weight_.has_octets && digits[i].span % 8 == 0;
    }
    return blocks;
  }

  void add_table(const Palette& palette) {
    weight_.params.table = add_floats(Setting::kTable, *palette.table);
    weight_.params.table_blocks = add_blocks(Setting::kTableTerms, palette.table->shape);
    if (palette.table->shape.back() == 1) return;
    set(Setting::kHasVectors, true);
    weight_.params.vector_stride = divisor_of(constant_.shape.count(palette.vector_axis + 1, constant_.shape.rank()));
    weight_.params.vector_length = divisor_of(palette.table->shape.back());
    weight_.has_octets = false;
  }

  void add_scales(const Affine& affine) {
    const bool has_offsets = affine.offset && !all_elements(*affine.offset, [](float x) { return x == 0; });
    const bool needs_words = has_offsets && storage_for(*affine.offset) == Storage::kWords;
    const Storage storage = needs_words ? Storage::kWords : storage_for(*affine.scale);
    set(Setting::kScales, storage);
    set(Setting::kHasOffsets, has_offsets);
    weight_.params.scales = add_floats(*affine.scale, storage);
    if (has_offsets) weight_.params.offsets = add_floats(*affine.offset, storage);
    weight_.params.scale_blocks = add_blocks(Setting::kScaleTerms, affine.scale->shape);
  }

  void add_outliers(const Sparse& sparse) {
    constexpr size_t kRankedBytes = 128 / 8;
    const std::span<const std::byte> mask =
        sparse.mask->as<Dense>()->bytes.first(stored_bytes(DType::kUint1, constant_.shape.count()));
    std::vector<Word> ranks;
    Word rank = 0;
    for (size_t first = 0; first < mask.size(); first += kRankedBytes) {
      ranks.push_back(rank);
      std::uint64_t bits[2] = {};
      std::memcpy(bits, &mask[first], std::min(kRankedBytes, mask.size() - first));
      rank += std::popcount(bits[0]) + std::popcount(bits[1]);
    }
    weight_.params.outlier_mask = keep(upload_dense(gpu_, *sparse.mask));
    weight_.params.outlier_ranks = keep(gpu_.upload(std::as_bytes(std::span(ranks))));
    weight_.params.outliers = add_floats(Setting::kOutliers, *sparse.values);
  }

  Gpu& gpu_;
  const Constant& constant_;
  DeviceWeight weight_;
};

}  // namespace

Divisor divisor_of(int64_t n) {
  const auto value = static_cast<std::uint64_t>(n);
  const auto shift = static_cast<uint>(std::bit_width(value - 1));
  const std::uint64_t multiplier = (((std::uint64_t{1} << shift) - value) << 32U) / value + 1;
  return {.value = static_cast<uint>(value), .multiplier = static_cast<uint>(multiplier), .shift = shift};
}

const DeviceWeight& Weights::stored(const Constant& constant) {
  const std::scoped_lock lock(mutex_);
  const auto found = stored_.find(&constant);
  return found != stored_.end() ? found->second : stored_[&constant] = WeightUploader(gpu_, constant).upload();
}

const AllocationPtr& Weights::words(const Constant& constant) {
  const std::scoped_lock lock(mutex_);
  AllocationPtr& known = words_[&constant];
  if (!known) known = upload_words(gpu_, constant);
  return known;
}

}  // namespace milrun::backends
