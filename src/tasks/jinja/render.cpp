#include "tasks/jinja/render.h"

#include <charconv>
#include <utility>
#include <vector>

#include "core/error.h"
#include "tasks/jinja/builtins.h"
#include "tasks/jinja/operators.h"

namespace milrun::tasks::jinja {
namespace {

using NodeKind = Node::Kind;

struct Scope {
  Value variables;  ///< A dict.
  const Scope* outer = nullptr;
};

enum class Flow : std::uint8_t { kOn, kBreak, kContinue };

Value number_of(std::string_view digits) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size()) fail("milrun does not read the number {}", digits);
  return Value::integer(number);
}

class Renderer {
 public:
  Renderer(const Value& variables, Heap& heap) : heap_(heap), top_{variables} {}

  std::string render(const Node& root) {
    try {
      return std::string(capture(root, top_).characters);
    } catch (const Error& error) {
      rethrow_at(fmt::format("line {}", line_), error);
    }
  }

 private:
  /// Bounds the depth of recursion. It lasts for the work on one node.
  class DepthGuard {
   public:
    DepthGuard(Renderer& renderer, const Node& node) : depth_(renderer.depth_) {
      renderer.line_ = node.line;
      renderer.heap_.charge(sizeof(Value) + (node.kind == NodeKind::kNumber ? node.text.size() : 0));
      if (++depth_ > kMaxDepth) fail("it is nested more than {} deep", kMaxDepth);
    }
    DepthGuard(const DepthGuard&) = delete;
    DepthGuard& operator=(const DepthGuard&) = delete;
    ~DepthGuard() { --depth_; }

   private:
    int& depth_;
  };

  Value new_dict() { return heap_.list({}, Value::Kind::kDict); }
  Scope inside(const Scope& outer) { return {new_dict(), &outer}; }
  void define(const Value& dict, std::string_view name, const Value& value) {
    heap_.set(dict, Value::view(name), value);
  }

  Value capture(const Node& block, const Scope& scope) {
    std::string output;
    if (run(block, scope, output) != Flow::kOn) fail("'break' or 'continue' is outside its loop");
    return heap_.string(std::move(output));
  }

  Flow run(const Node& node, const Scope& scope, std::string& output) {
    const DepthGuard guard(*this, node);
    const auto& parts = node.parts;
    switch (node.kind) {
      case NodeKind::kBlock:
        for (const Node* part : parts) {
          if (const Flow flow = run(*part, scope, output); flow != Flow::kOn) return flow;
        }
        break;
      case NodeKind::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (evaluate(*parts[i], scope).is_true()) return run(*parts[i + 1], scope, output);
        }
        break;
      case NodeKind::kFor:
        return run_loop(node, scope, output);
      case NodeKind::kSet:
        assign(*parts[0], evaluate(*parts[1], scope), scope);
        break;
      case NodeKind::kMacro:
        if (&scope != &top_) fail("milrun does not define a macro within a loop or a macro");
        define(scope.variables, node.text, {.kind = Value::Kind::kMacro, .macro = &node});
        break;
      case NodeKind::kBreak:
        return Flow::kBreak;
      case NodeKind::kContinue:
        return Flow::kContinue;
      default:
        heap_.append(output, heap_.text_of(evaluate(node, scope)));
    }
    return Flow::kOn;
  }

  Flow run_loop(const Node& node, const Scope& outer, std::string& output) {
    const auto scope_of = [&](const Value& item) {
      const Scope scope = inside(outer);
      assign(*node.parts[0], item, scope);
      return scope;
    };
    const Node* condition = node.parts[2];
    const auto passes = [&](const Value& item) {
      return condition == nullptr || evaluate(*condition, scope_of(item)).is_true();
    };
    std::vector<std::pair<Value, bool>> verdicts;
    Values items;
    for (const Value& item : heap_.items_of(evaluate(*node.parts[1], outer))) {
      if (verdicts.emplace_back(item, passes(item)).second) items.push_back(item);
    }
    std::int64_t index = 0;
    bool has_reached_its_end = false;
    for (const auto& [item, passed] : verdicts) {
      // Jinja tests a loop's condition lazily, at times that depend on what the body reads of `loop`. So the verdicts
      // were taken beforehand, and must still hold.
      if (passes(item) != passed) fail("milrun does not run a loop that changes its own condition");
      if (!passed) continue;
      const Scope scope = scope_of(item);
      define(scope.variables, "loop", loop_variable(items, index++));
      const Flow flow = run(*node.parts[3], scope, output);
      if (flow == Flow::kBreak) break;
      has_reached_its_end = has_reached_its_end || flow == Flow::kOn;
    }
    return has_reached_its_end || node.parts[4] == nullptr ? Flow::kOn : run(*node.parts[4], inside(outer), output);
  }

  Value loop_variable(const Values& items, std::int64_t i) {
    const std::int64_t left = std::ssize(items) - i;
    const std::pair<std::string_view, Value> members[] = {{"index0", Value::integer(i)},
                                                          {"index", Value::integer(i + 1)},
                                                          {"first", Value::boolean(i == 0)},
                                                          {"last", Value::boolean(left == 1)},
                                                          {"length", Value::integer(i + left)},
                                                          {"revindex", Value::integer(left)},
                                                          {"revindex0", Value::integer(left - 1)},
                                                          {"previtem", i > 0 ? items[i - 1] : Value()},
                                                          {"nextitem", left > 1 ? items[i + 1] : Value()}};
    Values pairs;
    for (const auto& [name, value] : members) pairs.insert(pairs.end(), {Value::view(name), value});
    return heap_.list(std::move(pairs), Value::Kind::kNamespace);
  }

  void assign(const Node& target, const Value& value, const Scope& scope) {
    if (target.kind == NodeKind::kName) return define(scope.variables, target.text, value);
    if (target.kind == NodeKind::kMember) {
      const Value owner = evaluate(*target.parts[0], scope);
      if (owner.kind != Value::Kind::kNamespace) fail("it sets a member of {}", owner.description());
      return define(owner, target.text, value);
    }
    const Values items = heap_.items_of(value);
    if (items.size() != target.parts.size()) fail("it has {} names for {} values", target.parts.size(), items.size());
    for (size_t i = 0; i < items.size(); ++i) assign(*target.parts[i], items[i], scope);
  }

  Value look_up(std::string_view name, const Scope& innermost) {
    if (name == "true" || name == "True" || name == "false" || name == "False") return Value::boolean(name.size() == 4);
    if (name == "none" || name == "None") return Value::none();
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const Value* value = heap_.find(scope->variables, Value::view(name))) return *value;
    }
    return {};
  }

  Value evaluate(const Node& node, const Scope& scope) {
    const DepthGuard guard(*this, node);
    const auto part = [&](size_t i) {
      return node.parts[i] != nullptr ? evaluate(*node.parts[i], scope) : Value::none();
    };
    switch (node.kind) {
      case NodeKind::kText:
        return Value::view(node.text);
      case NodeKind::kNumber:
        return number_of(node.text);
      case NodeKind::kName: {
        const Value value = look_up(node.text, scope);
        // Templates ask whether a function is defined before they call it.
        return value.is_defined() || !is_function(node.text) ? value : Value{Value::Kind::kMacro, 1};
      }
      case NodeKind::kMember:
        return item_of(part(0), Value::view(node.text), heap_);
      case NodeKind::kNot:
        return Value::boolean(!part(0).is_true());
      case NodeKind::kChoice:
        return part(0).is_true() ? part(1) : node.parts[2] != nullptr ? part(2) : Value();
      case NodeKind::kBinary: {
        const Value left = part(0);
        if (node.text == "and" || node.text == "or") return left.is_true() == (node.text == "or") ? left : part(1);
        return apply_operator(node.text, left, part(1), heap_);
      }
      case NodeKind::kCapture:
        return capture(*node.parts[0], inside(scope));
      case NodeKind::kUnknown:
        fail("milrun does not run {}", node.text);
      default:
        return combine(node, arguments_of(node, scope), scope);
    }
  }

  Arguments arguments_of(const Node& node, const Scope& scope) {
    Arguments arguments{{}, new_dict()};
    for (const Node* part : node.parts) {
      if (part != nullptr && part->kind == NodeKind::kNamed) {
        define(arguments.named, part->text, evaluate(*part->parts[0], scope));
      } else {
        arguments.plain.push_back(part != nullptr ? evaluate(*part, scope) : Value::none());
      }
    }
    line_ = node.line;
    return arguments;
  }

  /// For the nodes that need the values of all their parts.
  Value combine(const Node& node, const Arguments& arguments, const Scope& scope) {
    const Values& plain = arguments.plain;
    if (node.kind == NodeKind::kList) return heap_.list(plain);
    if (node.kind == NodeKind::kItem) return item_of(plain[0], plain[1], heap_);
    if (node.kind == NodeKind::kSlice) return slice_of(plain[0], plain[1], plain[2], plain[3], heap_);
    if (node.kind == NodeKind::kMethod) return call_method(node.text, arguments, heap_);
    if (node.kind == NodeKind::kFilter) return apply_filter(node.text, arguments, heap_);
    if (node.kind == NodeKind::kTest) return Value::boolean(passes_test(node.text, plain, heap_));
    if (node.kind == NodeKind::kDict) {
      const Value dict = new_dict();
      for (size_t i = 0; i < plain.size(); i += 2) heap_.set(dict, plain[i], plain[i + 1]);
      return dict;
    }
    const Value callee = look_up(node.text, scope);
    if (callee.macro != nullptr) return call_macro(*callee.macro, arguments);
    if (callee.is_defined()) fail("it calls '{}', which is no macro", node.text);
    return call_function(node.text, arguments, heap_);
  }

  Value call_macro(const Node& macro, const Arguments& arguments) {
    const Scope scope = inside(top_);
    size_t used = 0;
    for (size_t i = 1; i < macro.parts.size(); ++i) {
      const Node& parameter = *macro.parts[i];
      const Value* given = i <= arguments.plain.size() ? &arguments.plain[i - 1]
                                                       : heap_.find(arguments.named, Value::view(parameter.text));
      const Node* otherwise = parameter.parts[0];
      used += given != nullptr ? 1 : 0;
      define(scope.variables, parameter.text,
             given != nullptr       ? *given
             : otherwise != nullptr ? evaluate(*otherwise, scope)
                                    : Value());
    }
    if (used != arguments.plain.size() + arguments.named.items->size() / 2)
      fail("the macro '{}' does not take these arguments", macro.text);
    return capture(*macro.parts[0], scope);
  }

  Heap& heap_;
  const Scope top_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

std::string render(const Tree& tree, const Value& variables, Heap& heap) {
  return Renderer(variables, heap).render(tree.back());
}

}  // namespace milrun::tasks::jinja
