// Jinja's operators, subscripts and slices, with Python's meaning.
#pragma once

#include <string_view>

#include "tasks/jinja/value.h"

namespace milrun::tasks::jinja {

/// Any but "and" and "or", which may not need their right side.
Value apply_operator(std::string_view symbol, const Value& left, const Value& right, Heap& heap);

/// `owner[key]`, and also `owner.key`. Undefined if it has none.
Value item_of(const Value& owner, const Value& key, Heap& heap);

/// A bound that is left out is none.
Value slice_of(const Value& owner, const Value& start, const Value& stop, const Value& step, Heap& heap);

/// The items as they are printed, with `gap` between them.
Value joined(const Values& items, std::string_view gap, Heap& heap);

}  // namespace milrun::tasks::jinja
