// How an op is defined. An op is a struct with these static members, listed once in its family's table:
//
//   name     Its name in MIL.
//   params   Its parameters, with the kinds of value that each takes.
//   infer    Checks the operands and gives the types of the results. Shapes are always concrete here. It runs at
//            load and whenever a shape changes. Every check that `run` relies on belongs here.
//   run      Fills the results, which are dense and never overlap an operand. It is skipped if they are all empty.
//   view     Optional: describes the results as strided views of the first parameter, without touching elements.
//            The runtime copies a view if a reader cannot take its strides. Without `run`, it must return true.
//   express  In place of `infer` and `run` for `constexpr_*` ops: gives the results as constants in stored form.
//   since    Optional: the first opset that has it.
//   random   Optional: true if equal operands need not give equal results.
//   updates  Optional: true if the result is the first operand with some elements changed. If nothing else needs that
//            operand, the runtime may make it the result, and then `run` rounds what it changes in fp16 mode.
//
// Element-wise ops are shorter: see ops/lowering.h.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/constant.h"
#include "ops/call.h"

namespace milrun::ops {

using Types = std::vector<TensorType>;
using Constants = std::vector<ConstantPtr>;

class Lowering;
struct Term;

struct OpDef {
  std::string_view name;
  std::span<const Param> params;
  int since = 15;
  bool random = false;
  bool updates = false;
  Types (*infer)(const Call&) = nullptr;
  void (*run)(const Call&, Outputs) = nullptr;
  bool (*view)(const Call&, Outputs) = nullptr;
  Constants (*express)(const Call&) = nullptr;
  Term (*lower)(const Call&, Lowering&) = nullptr;
};

template <class Op>
constexpr OpDef define() {
  OpDef def{Op::name, Op::params};
  if constexpr (requires { Op::since; }) def.since = Op::since;
  if constexpr (requires { Op::random; }) def.random = Op::random;
  if constexpr (requires { Op::updates; }) def.updates = Op::updates;
  if constexpr (requires { &Op::infer; }) def.infer = &Op::infer;
  if constexpr (requires { &Op::run; }) def.run = &Op::run;
  if constexpr (requires { &Op::view; }) def.view = &Op::view;
  if constexpr (requires { &Op::express; }) def.express = &Op::express;
  return def;
}

/// The ops of one file, as ops/families.inc lists them.
using Family = std::span<const OpDef>;

template <class... Ops>
Family family() {
  static constexpr OpDef kDefs[] = {define<Ops>()...};
  return kDefs;
}

/// Ops that passes make, and that no file may name, have this as `since`.
inline constexpr int kInternalOp = 1000;

}  // namespace milrun::ops
