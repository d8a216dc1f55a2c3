// How an op is defined. An op is a struct with these static members, listed once in its family's table:
//
//   name            Its name in MIL.
//   params          Its parameters: the kinds of value that each takes, its role and its default. See ops/param.h.
//   properties      What the passes, the runtime and `check` need to know about it. See Properties below.
//   infer           The shape rule. It checks the operands and gives the types of the results. Shapes are always
//                   concrete here. It runs at load and whenever a shape changes. Every check that `run` relies on
//                   belongs here.
//   run             Fills the results, which are dense and never overlap an operand. It is skipped if all are empty.
//   copies          In place of `run`, for an op that only copies: gives the strided copies and fills that make its
//                   result. It reads no element of a kStrided operand, so any device can do them.
//   view            Optional: describes the results as strided views of the first parameter, without touching elements.
//                   The runtime copies a view if a reader cannot take its strides. Without `run`, it must return true.
//   choose_method   Optional: picks the kernel for these shapes. The plan records it, `run` finds it in Call::method,
//                   and `--profile` prints it.
//   fold_constexpr  In place of `infer` and `run` for `constexpr_*` ops: gives the results as constants in stored form.
//   since           Optional: the first opset that has it.
//
// A comment that starts with "Example:" gives a small program of the op, in the form that
// tests/python/fuzzing/briefs.py explains. The tests run, profile and check it, and the fuzzer starts from it.
//
// Element-wise ops are shorter: see ops/elementwise.h.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/constant.h"
#include "ops/bounds.h"
#include "ops/call.h"
#include "ops/regions.h"

namespace milrun::ops {

using Types = std::vector<TensorType>;
using Constants = std::vector<ConstantPtr>;

/// Code outside this folder asks for a trait, not for a name, so that it treats a new op rightly.
enum Trait : std::uint32_t {
  /// None of the traits below applies.
  kNoTraits = 1U << 0U,

  // What it computes.
  kMoves = 1U << 1U,        ///< Its results hold only copies of its operands' elements, and perhaps a constant fill.
  kCast = 1U << 2U,         ///< It changes only the type of its elements.
  kElementwise = 1U << 3U,  ///< An element of its result depends only on the matching elements of its operands.
  kReduction = 1U << 4U,    ///< It combines many elements into one, without weights.
  kMatmul = 1U << 5U,       ///< It is a matmul or a convolution.
  kConvolution = 1U << 6U,
  kAttention = 1U << 7U,
  kGather = 1U << 8U,
  kScatter = 1U << 9U,
  kNormalizes = 1U << 10U,  ///< It divides its input by that input's own deviation or norm, with an epsilon.

  // How rounding acts on it. docs/precision.md explains decisions.
  kSelects = 1U << 11U,     ///< Each element is an operand's, or follows from one with no rounding.
  kRational = 1U << 12U,    ///< It only adds, multiplies, divides or compares, so small whole numbers can stay exact.
  kDecision = 1U << 13U,    ///< Its result jumps, so a tiny error in an operand can change it by much.
  kComparison = 1U << 14U,  ///< A decision that compares two operands.
  kPiecewise = 1U << 15U,   ///< A decision whose result also varies smoothly between its jumps.
  kRanks = 1U << 16U,       ///< It chooses or orders elements by their values.

  // How it may be run.
  kCostly = 1U << 17U,  ///< Its work is not bounded by the sizes of its operands, so it is not folded at load.
  kRandom = 1U << 18U,  ///< Equal operands need not give equal results.
  /// Its result is its first operand with some elements changed. If nothing else needs that operand, the runtime may
  /// make it the result, and then `run` rounds what it changes in fp16 mode.
  kUpdatesInPlace = 1U << 19U,
  kReadsState = 1U << 20U,    ///< Its result is the state that is its first operand, or a part of it.
  kWritesState = 1U << 21U,   ///< It changes the state that is its first operand, and has no results.
  kMakesList = 1U << 22U,     ///< Its result is a list.
  kControlFlow = 1U << 23U,   ///< It has blocks, which the executor runs.
  kConstexpr = 1U << 24U,     ///< It describes a compressed constant, and is folded before anything runs.
  kChannelsLast = 1U << 25U,  ///< Its images have their channels last. See ops/channels_last.h.
};

/// The arithmetic of one run, as the op is written and whatever its kernel skips. A multiply-add counts as two.
/// It is asked only of operands that `infer` has accepted.
using Flops = double (*)(const Call&, Operands results);

inline double no_flops(const Call& /*call*/, Operands /*results*/) { return 0; }

template <int kFlops>
double flops_per_output(const Call& /*call*/, Operands results) {
  return kFlops * static_cast<double>(results[0].count());
}

/// For each element of the first operand.
template <int kFlops>
double flops_per_input(const Call& call, Operands /*results*/) {
  return kFlops * static_cast<double>(call.operand(0).count());
}

/// Every op must choose the first four, and tests/ops/registry_test.cpp fails if one does not.
struct Properties {
  unsigned traits = 0;
  Flops flops = nullptr;
  /// The padding rule: what a box of its result reads of its operands. `needs_everything` is always right.
  RegionRule regions = nullptr;
  /// Whether finite operands give finite results. `unbounded` is always right.
  BoundRule bound = nullptr;
  /// Optional: bounds the norm of attention keys that pass through it.
  NormRule norm = nullptr;
};

/// For an op that has `view`.
inline constexpr Properties kViewProperties = {
    .traits = kMoves, .flops = no_flops, .regions = needs_viewed_box, .bound = keeps_sign, .norm = norm_of_view};

/// For an op that copies elements in a pattern for which it has no padding rule.
inline constexpr Properties kCopyProperties = {
    .traits = kMoves, .flops = no_flops, .regions = needs_everything, .bound = keeps_finite};

class Copier {
 public:
  Copier() = default;
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;

  /// As kernels::copy. `from` may be a part of the result that an earlier copy has written.
  virtual void copy(const TensorRef& from, const TensorRef& to) = 0;
  virtual void fill(Word value, const TensorRef& to) = 0;

 protected:
  ~Copier() = default;
};

/// The `run` of an op that has `copies`.
void run_copies(const Call& call, Outputs out);

class Lowering;
struct Term;

struct OpDef {
  std::string_view name;
  std::span<const Param> params;
  Properties properties;
  int since = 15;
  Types (*infer)(const Call&) = nullptr;
  void (*run)(const Call&, Outputs) = nullptr;
  void (*copies)(const Call&, Outputs, Copier&) = nullptr;
  bool (*view)(const Call&, Outputs) = nullptr;
  Method (*choose_method)(const Call&) = nullptr;
  Constants (*fold_constexpr)(const Call&) = nullptr;
  Term (*lower)(const Call&, Lowering&) = nullptr;

  /// Whether it has any of these traits.
  constexpr bool has(unsigned traits) const { return (properties.traits & traits) != 0; }
  /// Null if it has no such parameter.
  const Param* find_param(std::string_view param) const;
};

template <class Op>
constexpr OpDef define() {
  OpDef def{.name = Op::name, .params = Op::params, .properties = Op::properties};
  if constexpr (requires { Op::since; }) def.since = Op::since;
  if constexpr (requires { &Op::infer; }) def.infer = &Op::infer;
  if constexpr (requires { &Op::run; }) def.run = &Op::run;
  if constexpr (requires { &Op::copies; }) {
    def.copies = &Op::copies;
    def.run = run_copies;
  }
  if constexpr (requires { &Op::view; }) def.view = &Op::view;
  if constexpr (requires { &Op::choose_method; }) def.choose_method = &Op::choose_method;
  if constexpr (requires { &Op::fold_constexpr; }) def.fold_constexpr = &Op::fold_constexpr;
  return def;
}

/// The ops of one file, as ops/families.inc lists them.
using Family = std::span<const OpDef>;

template <class... Ops>
Family family() {
  static constexpr OpDef kDefs[] = {define<Ops>()...};
  return kDefs;
}

/// Ops that milrun itself makes, and that no file may name, have this as `since`.
inline constexpr int kInternalOp = 1000;

}  // namespace milrun::ops
