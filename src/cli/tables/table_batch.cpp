// A row of a tabular model takes microseconds, so the unit of work is a chunk of rows: it is one call, and one piece of
// the journal. A chunk that fails is run again row by row, which pins each failure on its row.
#include "cli/tables/table_batch.h"

#include <unistd.h>

#include <deque>
#include <future>

#include "cli/batch/row_file.h"
#include "cli/batch/row_format.h"
#include "cli/outputs/print.h"
#include "cli/tables/results.h"
#include "cli/tables/table.h"
#include "core/error.h"
#include "core/memory.h"

namespace milrun::cli {
namespace {

struct Chunk {
  std::vector<Item> rows;
  std::string key;
  /// If an earlier run left the chunk, or it ran in one call, its one outcome holds all the rows.
  std::vector<Outcome> outcomes;
  std::optional<std::string> header;  ///< Set if a row has a result.
  bool was_finished = false;
};

class TableBatch {
 public:
  TableBatch(const Model& model, const Table& table, const BatchArguments& arguments, RowFile* file)
      : model_(model),
        table_(table),
        file_(file),
        jobs_(std::max(arguments.jobs, 1)),
        format_(arguments.format, table.list().columns, copied_table_cell),
        results_(model, arguments.format),
        writer_(table.list(), format_, [this](const std::string& piece) { write_unfinished(piece); }),
        header_(file != nullptr ? file->earlier_header() : std::nullopt) {}

  /// This thread reads and writes, while others compute.
  Failures run() {
    const ItemReader next = table_.list().read();
    std::deque<std::future<Chunk>> running;
    for (size_t read = 0; read < table_.list().size || !running.empty();) {
      if (read < table_.list().size && running.size() <= jobs_) {
        Chunk chunk = read_chunk(next);
        read += chunk.rows.size();
        if (running.size() == jobs_) running.front().wait();
        // With both policies, the chunk is computed on this thread if no other can be started.
        running.push_back(
            std::async(std::launch::async | std::launch::deferred, &TableBatch::compute, this, std::move(chunk)));
        continue;
      }
      deliver(running.front().get());
      running.pop_front();
    }
    bar_.clear();
    note_skipped(skipped_, table_.list().size);
    return std::move(failures_);
  }

 private:
  Chunk read_chunk(const ItemReader& next) const {
    constexpr size_t kMostBytes = 1 << 22;
    const size_t most_rows = model_.function().takes_rows ? 2048 : 64;
    Chunk chunk;
    for (size_t bytes = 0; chunk.rows.size() < most_rows && bytes < kMostBytes;) {
      std::optional<Item> row = next();
      if (!row) break;
      for (const Cell& cell : row->cells) bytes += sizeof cell + cell.text.size();
      chunk.rows.push_back(*std::move(row));
    }
    return chunk;
  }

  Chunk compute(Chunk chunk) const {
    if (file_ != nullptr) {
      std::string identity;
      for (const Item& row : chunk.rows) append_row_identity(row, identity);
      chunk.key = file_->key_for(identity);
      if (std::optional<std::string> piece = file_->earlier_piece(chunk.key)) {
        return {std::move(chunk.rows), chunk.key, {{std::move(piece)}}, file_->earlier_header(), true};
      }
    }
    if (!model_.function().takes_rows || !compute_at_once(chunk)) compute_one_by_one(chunk);
    return chunk;
  }

  bool compute_at_once(Chunk& chunk) const {
    const TensorMap inputs = table_.read_rows(chunk.rows);
    if (inputs.empty()) return false;
    TensorMap outputs;
    try {
      outputs = results_.prepare(model_.predict(inputs));
    } catch (const Error&) {
      return false;
    } catch (const std::bad_alloc&) {
      return false;
    }
    chunk.header = format_.header(results_.result(outputs, 0, true).fields);
    std::string text;
    for (std::int64_t i = 0; i < std::ssize(chunk.rows); ++i)
      text += format_.row(chunk.rows[i], results_.result(outputs, i, false));
    chunk.outcomes = {{std::move(text)}};
    return true;
  }

  void compute_one_by_one(Chunk& chunk) const {
    for (Item& row : chunk.rows) {
      RowResult result;
      try {
        result = results_.result(results_.prepare(model_.predict(table_.read_row(row))), -1, true);
      } catch (const Error& error) {
        chunk.outcomes.push_back({.failure = fmt::format("{}: {}", row.place, error.what())});
        continue;
      } catch (const std::bad_alloc&) {
        chunk.outcomes.push_back({.failure = fmt::format("{}: {}", row.place, out_of_memory_message())});
        continue;
      }
      expect_header(chunk.header, format_.header(result.fields), row);
      chunk.outcomes.push_back({format_.row(row, result)});
    }
  }

  static void expect_header(std::optional<std::string>& known, const std::string& header, const Item& row) {
    if (!known) known = header;
    if (*known != header)
      fail_input("{}: its results have other columns than those of the rows above; add --format jsonl", row.place);
  }

  void write_unfinished(const std::string& piece) {
    file_ != nullptr ? file_->add_unfinished(piece) : print_results(piece);
  }

  void deliver(const Chunk& chunk) {
    if (file_ == nullptr && isatty(STDOUT_FILENO) != 0) bar_.clear();
    if (chunk.header) {
      expect_header(header_, *chunk.header, chunk.rows[0]);
      writer_.start(*chunk.header);
    }
    const size_t earlier_failures = failures_.count;
    std::string results;
    for (size_t i = 0; i < chunk.outcomes.size(); ++i) {
      const Outcome& outcome = chunk.outcomes[i];
      if (outcome.result) {
        results += *outcome.result;
        continue;
      }
      ++failures_.count;
      failures_.keep(outcome.failure, bar_);
      if (writer_.has_started()) {
        results += format_.failed_row(chunk.rows[i], outcome.failure, header_.value_or(""));
      } else {
        writer_.add_failure(chunk.rows[i], outcome.failure);
      }
    }
    if (file_ != nullptr && failures_.count == earlier_failures) {
      file_->add(chunk.key, results);
    } else if (writer_.has_started()) {
      write_unfinished(results);
    }
    skipped_ += chunk.was_finished ? chunk.rows.size() : 0;
    done_ += chunk.rows.size();
    if (const size_t count = table_.list().size; done_ < count)
      bar_.show(static_cast<double>(done_) / static_cast<double>(count), progress_label(done_, count, failures_));
  }

  const Model& model_;
  const Table& table_;
  RowFile* file_;  ///< Null for stdout.
  size_t jobs_;
  RowFormat format_;
  TableResults results_;
  RowWriter writer_;
  std::optional<std::string> header_;
  tasks::ProgressBar bar_;
  Failures failures_;
  size_t done_ = 0;
  size_t skipped_ = 0;
};

}  // namespace

void predict_table(const Model& model, BatchArguments arguments, DecimalMark mark, Job job) {
  choose_row_output(arguments, "csv");
  const Table table(arguments.list, model.function(), mark);
  const size_t count = table.list().size;
  // A row in which every number is missing looks blank, and without it the results no longer line up with the table.
  if (const std::string& gap = table.list().first_gap; !gap.empty())
    print_message("note", fmt::format("{} follows a blank row, which gets no result", gap));
  if (arguments.output.empty()) return report_failures(TableBatch(model, table, arguments, nullptr).run(), count);

  job.source = {source_name(arguments.list), digest_of({arguments.format, table.layout(), table.version()})};
  RowFile file(arguments, std::move(job), table.layout());
  if (file.is_finished()) return note_skipped(count, count);
  file.finish(TableBatch(model, table, arguments, &file).run(), count);
}

}  // namespace milrun::cli
