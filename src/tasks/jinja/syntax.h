// The tree of a Jinja template.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace milrun::tasks::jinja {

/// Of expressions, statements and calls within each other.
inline constexpr int kMaxDepth = 300;

struct Node {
  /// The comments give `text`, and then `parts`. A part in brackets may be null.
  enum class Kind : std::uint8_t {
    kText,     // The text.
    kNumber,   // Its digits.
    kName,     // The name.
    kList,     // Items.
    kDict,     // Keys and values in turn.
    kItem,     // Owner, key.
    kMember,   // The name; owner.
    kSlice,    // Owner, [start], [stop], [step].
    kCall,     // The function's name; arguments.
    kMethod,   // The name; owner, arguments.
    kFilter,   // The same.
    kTest,     // The same.
    kNamed,    // An argument's or a parameter's name; [value].
    kBinary,   // The operator; left, right.
    kNot,      // Operand.
    kChoice,   // Condition, value if true, [value if false].
    kUnknown,  // What it is. Only running it is an error.
    kBlock,    // Statements. An expression among them is printed.
    kCapture,  // A block, whose output is the value.
    kIf,       // Conditions and blocks in turn.
    kFor,      // Target, items, [condition], block, [block after `else`].
    kSet,      // Target, value.
    kMacro,    // The name; block, parameters.
    kBreak,
    kContinue,
  };

  Kind kind;
  std::string text;
  std::vector<const Node*> parts;
  int line = 0;
};

/// Its nodes stay where they are, and the last is the root.
using Tree = std::deque<Node>;

/// Errors start with the line.
Tree parse(std::string_view source);

}  // namespace milrun::tasks::jinja
