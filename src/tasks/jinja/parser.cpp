// A recursive-descent parser of Jinja, with precedence climbing for the operators. syntax.h describes the tree.
#include <algorithm>
#include <initializer_list>
#include <utility>

#include "core/error.h"
#include "tasks/jinja/lexer.h"
#include "tasks/jinja/syntax.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks::jinja {
namespace {

using NodeKind = Node::Kind;
using Parts = std::vector<const Node*>;

/// How tightly an operator binds, from the loosest up.
enum Level : std::uint8_t { kOr, kAnd, kNot, kComparison, kSum, kJoin, kProduct, kPower };

constexpr std::pair<std::string_view, Level> kOperators[] = {
    {"or", kOr},        {"and", kAnd},       {"==", kComparison}, {"!=", kComparison}, {"<", kComparison},
    {">", kComparison}, {"<=", kComparison}, {">=", kComparison}, {"in", kComparison}, {"not", kComparison},
    {"+", kSum},        {"-", kSum},         {"~", kJoin},        {"*", kProduct},     {"/", kProduct},
    {"//", kProduct},   {"%", kProduct},     {"**", kPower}};

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(tokens_of(source)) {}

  Tree read() && {
    block();
    if (next().kind != Token::Kind::kEnd) fail_at_next("a statement that milrun runs");
    return std::move(tree_);
  }

 private:
  const Token& next() const { return tokens_[at_]; }
  bool sees(std::string_view word) const {
    return (next().kind == Token::Kind::kName || next().kind == Token::Kind::kSymbol) && next().text == word;
  }
  bool sees_any(std::initializer_list<std::string_view> words) const {
    return std::ranges::any_of(words, [&](std::string_view word) { return sees(word); });
  }
  bool skip(std::string_view word) { return sees(word) && ++at_ > 0; }
  void expect(std::string_view word) {
    if (!skip(word)) fail_at_next(fmt::format("'{}'", word));
  }
  std::string name() {
    if (next().kind != Token::Kind::kName) fail_at_next("a name");
    return tokens_[at_++].text;
  }
  [[noreturn]] void fail_at_next(std::string_view expected) const {
    fail("line {}: expected {}, but found {}", next().line, expected,
         next().kind == Token::Kind::kEnd ? "the end" : "'" + to_valid_utf8(next().text.substr(0, 40)) + "'");
  }

  const Node* node(NodeKind kind, std::string text = "", Parts parts = {}) {
    return &tree_.emplace_back(Node{kind, std::move(text), std::move(parts), tokens_[at_ - (at_ > 0 ? 1 : 0)].line});
  }

  template <class Read>
  const Node* deeper(const Read& read) {
    if (++depth_ > kMaxDepth / 3) fail("line {}: it is nested more than {} deep", next().line, kMaxDepth / 3);
    const Node* result = read();
    --depth_;
    return result;
  }

  /// Ends before the word of a tag that is not its own, such as "endif".
  const Node* block() {
    Parts parts;
    while (next().kind != Token::Kind::kEnd) {
      if (next().kind == Token::Kind::kText) {
        parts.push_back(node(NodeKind::kText, tokens_[at_++].text));
      } else if (skip("{{")) {
        parts.push_back(expression());
        expect("}}");
      } else {
        expect("{%");
        if (!sees_any({"if", "for", "set", "macro", "generation", "break", "continue"})) break;
        parts.push_back(deeper([&] { return statement(name()); }));
        expect("%}");
      }
    }
    return node(NodeKind::kBlock, "", std::move(parts));
  }

  const Node* body(std::string_view end = "") {
    expect("%}");
    const Node* result = block();
    if (!end.empty()) expect(end);
    return result;
  }

  const Node* statement(const std::string& word) {
    if (word == "break" || word == "continue") return node(word == "break" ? NodeKind::kBreak : NodeKind::kContinue);
    if (word == "generation") return node(NodeKind::kCapture, "", {body("endgeneration")});
    if (word == "if") return branches();
    if (word == "macro") return macro();
    const Node* target = targets();
    if (word == "set") return node(NodeKind::kSet, "", {target, skip("=") ? expression() : capture()});
    expect("in");
    Parts parts = {target, binary(kOr), skip("if") ? expression() : nullptr, body(), skip("else") ? body() : nullptr};
    expect("endfor");
    return node(NodeKind::kFor, "", std::move(parts));
  }

  const Node* capture() { return node(NodeKind::kCapture, "", {body("endset")}); }

  const Node* branches() {
    Parts parts = {binary(kOr), body()};
    while (skip("elif")) parts.insert(parts.end(), {binary(kOr), body()});
    if (skip("else")) parts.insert(parts.end(), {node(NodeKind::kName, "true"), body()});
    expect("endif");
    return node(NodeKind::kIf, "", std::move(parts));
  }

  const Node* macro() {
    std::string macro_name = name();
    Parts parts = {nullptr};
    expect("(");
    each_until(")", [&] {
      std::string parameter = name();
      parts.push_back(node(NodeKind::kNamed, std::move(parameter), {skip("=") ? expression() : nullptr}));
    });
    parts[0] = body("endmacro");
    return node(NodeKind::kMacro, std::move(macro_name), std::move(parts));
  }

  /// A name, a namespace's member, or several names.
  const Node* targets() {
    const bool has_brackets = skip("(");
    Parts names = {node(NodeKind::kName, name())};
    if (!has_brackets && skip(".")) return node(NodeKind::kMember, name(), names);
    while (skip(",")) names.push_back(node(NodeKind::kName, name()));
    if (has_brackets) expect(")");
    return names.size() == 1 ? names[0] : node(NodeKind::kList, "", std::move(names));
  }

  template <class Read>
  void each_until(std::string_view closing, const Read& read) {
    while (!skip(closing)) {
      read();
      if (!sees(closing)) expect(",");
    }
  }

  const Node* expression() {
    return deeper([&] {
      const Node* value = binary(kOr);
      while (skip("if"))
        value = node(NodeKind::kChoice, "", {binary(kOr), value, skip("else") ? expression() : nullptr});
      return value;
    });
  }

  const Node* binary(int level) {
    if (level <= kNot && skip("not")) {
      return operators(node(NodeKind::kNot, "", {deeper([&] { return binary(kNot); })}), level);
    }
    return operators(filters(unary()), level);
  }

  /// Takes those that bind at least as tightly as `level`.
  const Node* operators(const Node* left, int level) {
    for (bool has_compared = false;;) {
      const auto* found = std::ranges::find_if(kOperators, [&](const auto& entry) { return sees(entry.first); });
      if (found == std::end(kOperators) || found->second < level) return left;
      const bool is_negated = skip("not");
      const std::string_view symbol = is_negated ? "in" : found->first;
      expect(symbol);
      left = node(NodeKind::kBinary, std::string(symbol), {left, binary(found->second + 1)});
      if (is_negated) left = node(NodeKind::kNot, "", {left});
      if (found->second == kComparison && std::exchange(has_compared, true))
        left = node(NodeKind::kUnknown, "a chain of comparisons");
    }
  }

  const Node* unary() {
    if (!skip("-")) return accesses(primary());
    return node(NodeKind::kBinary, "-", {node(NodeKind::kNumber, "0"), deeper([&] { return unary(); })});
  }

  const Node* primary() {
    if (next().kind == Token::Kind::kNumber) return node(NodeKind::kNumber, tokens_[at_++].text);
    if (next().kind == Token::Kind::kName) {
      std::string word = name();
      return sees("(") ? node(NodeKind::kCall, std::move(word), arguments({})) : node(NodeKind::kName, std::move(word));
    }
    if (next().kind == Token::Kind::kString) {
      std::string text;
      while (next().kind == Token::Kind::kString) text += tokens_[at_++].text;
      return node(NodeKind::kText, std::move(text));
    }
    Parts parts;
    if (skip("{")) {
      each_until("}", [&] {
        parts.push_back(expression());
        expect(":");
        parts.push_back(expression());
      });
      return node(NodeKind::kDict, "", std::move(parts));
    }
    if (!sees_any({"(", "["})) fail_at_next("a value");
    const bool is_round = tokens_[at_++].text == "(";
    each_until(is_round ? ")" : "]", [&] { parts.push_back(expression()); });
    const bool is_group = is_round && parts.size() == 1 &&
                          (tokens_[at_ - 2].kind != Token::Kind::kSymbol || tokens_[at_ - 2].text != ",");
    return is_group ? parts[0] : node(NodeKind::kList, "", std::move(parts));
  }

  Parts arguments(Parts parts) {
    if (!skip("(")) return parts;
    each_until(")", [&] {
      const bool is_named = next().kind == Token::Kind::kName && tokens_[at_ + 1].kind == Token::Kind::kSymbol &&
                            tokens_[at_ + 1].text == "=";
      if (!is_named) return parts.push_back(expression());
      std::string key = name();
      expect("=");
      parts.push_back(node(NodeKind::kNamed, std::move(key), {expression()}));
    });
    return parts;
  }

  const Node* accesses(const Node* owner) {
    while (sees_any({"[", "."})) {
      if (skip("[")) {
        owner = subscript(owner);
      } else if (tokens_[++at_].kind == Token::Kind::kNumber) {
        owner = node(NodeKind::kItem, "", {owner, primary()});
      } else {
        std::string member = name();
        const NodeKind kind = sees("(") ? NodeKind::kMethod : NodeKind::kMember;
        owner = node(kind, std::move(member), arguments({owner}));
      }
    }
    return owner;
  }

  const Node* subscript(const Node* owner) {
    Parts parts = {owner, sees(":") ? nullptr : expression()};
    while (parts.size() < 4 && skip(":")) parts.push_back(sees_any({":", "]"}) ? nullptr : expression());
    expect("]");
    if (parts.size() == 2) return node(NodeKind::kItem, "", std::move(parts));
    parts.resize(4);
    return node(NodeKind::kSlice, "", std::move(parts));
  }

  const Node* filters(const Node* value) {
    while (sees_any({"|", "is"})) {
      const bool is_test = tokens_[at_++].text == "is";
      const bool is_negated = is_test && skip("not");
      std::string word = name();
      const bool has_bare_argument = is_test && next().kind != Token::Kind::kEnd && !sees_any({"else", "or", "and"}) &&
                                     (next().kind != Token::Kind::kSymbol || sees_any({"[", "{"}));
      Parts parts = has_bare_argument ? Parts{value, accesses(primary())} : arguments({value});
      value = node(is_test ? NodeKind::kTest : NodeKind::kFilter, std::move(word), std::move(parts));
      if (is_negated) value = node(NodeKind::kNot, "", {value});
    }
    return value;
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
  Tree tree_;
};

}  // namespace

Tree parse(std::string_view source) {
  constexpr size_t kMaxBytes = 1 << 20;
  if (source.size() > kMaxBytes) fail("it has {} bytes; the limit is {}", source.size(), kMaxBytes);
  if (valid_utf8_length(source) < source.size()) fail("it is not valid UTF-8");
  return Parser(source).read();
}

}  // namespace milrun::tasks::jinja
