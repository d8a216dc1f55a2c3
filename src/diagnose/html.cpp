#include "diagnose/html.h"

#include <fmt/format.h>

namespace milrun::diagnose {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --ink: #1c2330; --dim: #5d6779; --paper: #fff; --tint: #f4f6f9; --rule: #dde2ea;
  --fault: #c62828; --warning: #a86400; --note: #5d6779; --good: #1b7a43; --half: #2563c9; --single: #1b9a76 }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ef; --dim: #9aa4b5; --paper: #14181f; --tint: #1d232d;
  --rule: #323a48; --fault: #ff7b72; --warning: #e3b341; --note: #9aa4b5; --good: #56d364; --half: #6cabff } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1040px;
  margin: 28px auto; padding: 0 20px; overflow-wrap: anywhere }
h1 { font-size: 26px; margin: 0; color: var(--good) } h1.failed { color: var(--fault) }
h2 { font-size: 18px; margin: 28px 0 8px } h3 { font-size: 15px; margin: 0 } p { margin: 4px 0 }
.dim { color: var(--dim) } summary { cursor: pointer; margin: 12px 0; color: var(--dim) }
pre { background: var(--tint); padding: 12px 14px; overflow: auto; max-height: 340px; font-size: 13px; user-select: all }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
th { color: var(--dim); font-weight: 500 }
th, td { text-align: left; padding: 4px 16px 4px 0; border-bottom: 1px solid var(--rule) }
svg { display: block; margin-top: 20px } svg text { font-size: 12px; fill: var(--dim) }
svg .heading { font-size: 14px; font-weight: 600; fill: var(--ink) } svg .alarm { fill: var(--fault) }
.end { text-anchor: end } .middle { text-anchor: middle }
.grid { stroke: var(--rule) } .limit { stroke: var(--fault) } .beyond { fill: var(--fault); opacity: .07 }
circle { fill: var(--dot); opacity: .75 } g:hover circle { stroke: var(--ink); stroke-width: 3; opacity: 1 }
)";

}  // namespace

std::string page_start(std::string_view title, std::string_view style) {
  return fmt::format("{}{}</style>\n{}\n<body>\n", kHead, style, element("title", title));
}

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool is_special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    escaped += is_special ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return escaped;
}

std::string element(std::string_view tag, std::string_view text, std::string_view style) {
  return fmt::format("<{0}{1}>{2}</{0}>", tag, style.empty() ? "" : fmt::format(R"( class="{}")", style),
                     escape_html(text));
}

std::string table_row(std::string_view tag, const std::vector<std::string>& cells) {
  std::string html = "<tr>";
  for (const std::string& cell : cells) html += element(tag, cell);
  return html + "</tr>\n";
}

}  // namespace milrun::diagnose
