#include "diagnose.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <vector>

#include "arrays.h"
#include "diagnose/check.h"
#include "diagnose/compare.h"
#include "gil.h"
#include "tasks/hub/resolve.h"

namespace milrun::python {
namespace {

/// Lends out the elements of arrays for as long as it lives.
class Lender {
 public:
  TensorMap lend(nb::handle arrays) {
    TensorMap tensors;
    for (const auto& [name, value] : nb::cast<nb::dict>(arrays))
      tensors.set(nb::cast<std::string>(name), borrow(held_.emplace_back(nb::cast<Array>(value, /*convert=*/false))));
    return tensors;
  }

  std::vector<diagnose::InputSet> lend_sets(const nb::list& sets) {
    std::vector<diagnose::InputSet> lent;
    lent.reserve(sets.size());
    for (size_t i = 0; i < sets.size(); ++i)
      lent.push_back({sets.size() > 1 ? fmt::format("inputs[{}]", i) : "", lend(sets[i])});
    return lent;
  }

  diagnose::Side lend_side(nb::handle side) {
    if (nb::isinstance<nb::bytes>(side))
      return {without_gil([name = to_path(nb::borrow<nb::bytes>(side))] { return tasks::resolve_model(name); })};
    diagnose::Side saved{"the given tensors"};
    for (const nb::handle arrays : side) saved.saved.push_back(lend(arrays));
    return saved;
  }

 private:
  std::vector<Array> held_;
};

nb::list to_texts(const std::vector<std::string>& lines) {
  nb::list texts;
  for (const std::string& line : lines) texts.append(to_text(line));
  return texts;
}

nb::tuple check(const diagnose::Checker& checker, const nb::list& inputs, const nb::dict& state, double min_snr_db,
                const std::map<std::string, std::string>& scopes) {
  Lender lender;
  const std::vector<diagnose::InputSet> sets = lender.lend_sets(inputs);
  diagnose::CheckOptions options{lender.lend(state), min_snr_db, scopes};
  const diagnose::Report report = interruptibly([&](const std::function<bool()>& cancelled) {
    options.cancelled = cancelled;
    return checker.check(sets, options);
  });
  return nb::make_tuple(to_texts(to_lines(report)), to_text(to_json(report)), to_text(to_html(report)));
}

nb::tuple compare(nb::handle reference, nb::handle tested, const nb::list& inputs, const std::string& function,
                  const std::string& precision, int threads) {
  Lender lender;
  const diagnose::Side sides[] = {lender.lend_side(reference), lender.lend_side(tested)};
  const std::vector<diagnose::InputSet> sets = lender.lend_sets(inputs);
  const Options options{.function = function, .precision = parse_precision(precision), .threads = threads};
  const diagnose::Comparison comparison = interruptibly([&](const std::function<bool()>& cancelled) {
    return diagnose::compare(sides[0], sides[1], sets, options, cancelled);
  });
  return nb::make_tuple(to_texts(to_lines(comparison)), to_text(to_json(comparison)));
}

}  // namespace

void define_diagnose(nb::module_& module) {
  nb::class_<diagnose::Checker>(module, "Checker")
      .def("__init__",
           [](diagnose::Checker* self, const nb::bytes& path, const std::string& function, int threads) {
             without_gil([&, file = to_path(path)] {
               new (self) diagnose::Checker(tasks::resolve_model(file), {.function = function, .threads = threads});
             });
           })
      .def("check", check);
  module.def("compare", compare);
}

}  // namespace milrun::python
