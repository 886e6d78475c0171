#include "engine/llama/residents.h"

#include <algorithm>
#include <limits>
#include <span>

namespace reprise::llama {

int32_t Residents::start(std::string_view space, const Overlap& source) {
  const auto unused = std::ranges::find(sequences_, Status::kUnused, &Resident::status);
  unused->space = space;
  if (source.tokens > 0) {
    const Resident& from = at(source.sequence);
    unused->tokens.assign(from.tokens.data(), from.tokens.data() + source.tokens);
    unused->cells.assign(from.cells.data(), from.cells.data() + source.tokens);
    unused->pages = from.pages;
    unused->pages.resize(ceil_div(source.tokens, page_tokens_));
  }
  for (const uint32_t cell : unused->cells) ++holders_[cell].all;
  const auto sequence = static_cast<int32_t>(unused - sequences_.begin());
  restart(sequence);
  return sequence;
}

void Residents::restart(int32_t sequence) {
  Resident& resident = at(sequence);
  resident.status = Status::kRunning;
  resident.reply_tokens = 0;
  for (const uint32_t cell : resident.cells) running_cells_ += holders_[cell].running++ == 0;
}

void Residents::append(int32_t sequence, TokenSpan tokens) {
  Resident& resident = at(sequence);
  resident.tokens.insert(resident.tokens.end(), tokens.begin(), tokens.end());
  resident.reply_tokens = tokens.size() == 1 ? resident.reply_tokens + 1 : 0;
  add_cells(resident);
}

void Residents::truncate(int32_t sequence, size_t length) {
  Resident& resident = at(sequence);
  release_cells(resident, length);
  resident.tokens.resize(length);
  resident.pages.resize(ceil_div(length, page_tokens_));
}

void Residents::reload(int32_t sequence, size_t begin) {
  release_cells(at(sequence), begin);
  add_cells(at(sequence));
}

void Residents::note_pages(int32_t sequence, PageTable pages, size_t begin, size_t end) {
  std::vector<PageId>& own = at(sequence).pages;
  const size_t last = ceil_div(end, page_tokens_);
  own.resize(std::max(own.size(), last));
  for (size_t page = begin / page_tokens_; page < last; ++page) own[page] = pages[page];
}

void Residents::stop(int32_t sequence) {
  Resident& resident = at(sequence);
  for (const uint32_t cell : resident.cells) running_cells_ -= --holders_[cell].running == 0;
  resident.status = Status::kIdle;
  resident.stopped_at = ++stops_;
}

void Residents::remove(int32_t sequence) {
  release_cells(at(sequence), 0);
  at(sequence) = {};
}

bool Residents::any_running() const {
  return std::ranges::count(sequences_, Status::kRunning, &Resident::status) > 0;
}

bool Residents::any_unused() const {
  return std::ranges::count(sequences_, Status::kUnused, &Resident::status) > 0;
}

std::vector<int32_t> Residents::idle() const {
  std::vector<int32_t> found;
  for (int32_t sequence = 0; const Resident& resident : sequences_) {
    if (resident.status == Status::kIdle) found.push_back(sequence);
    ++sequence;
  }
  return found;
}

Residents::Overlap Residents::closest_running(Prefix prefix) const {
  Overlap best;
  for (int32_t sequence = 0; const Resident& resident : sequences_) {
    if (resident.status == Status::kRunning && resident.space == prefix.space) {
      const size_t shared = common_prefix(prefix.tokens, resident.tokens);
      if (shared > best.tokens) best = {sequence, shared};
    }
    ++sequence;
  }
  return best;
}

Residents::Overlap Residents::closest_idle(Prefix prefix, PageTable pages) const {
  Overlap best;
  for (const int32_t sequence : idle()) {
    const Resident& resident = at(sequence);
    if (resident.space != prefix.space) continue;
    size_t shared = common_prefix(prefix.tokens, resident.tokens);
    // Where the cache has kept another run's page for the same tokens, its rounding differs. An
    // answer must not depend on which older sequences are still here, so there the page counts.
    // The latest sequence keeps its own bits, which its repeat needs.
    if (resident.stopped_at != stops_) {
      const auto differs = std::ranges::mismatch(pages, resident.pages).in1;
      shared = std::min(shared, static_cast<size_t>(differs - pages.begin()) * page_tokens_);
    }
    if (shared > best.tokens ||
        (shared == best.tokens && resident.stopped_at > at(best.sequence).stopped_at)) {
      best = {sequence, shared};
    }
  }
  return best;
}

bool Residents::is_continued_by(int32_t sequence, TokenSpan tokens) const {
  const Resident& resident = at(sequence);
  // A template may also rewrite the reply's header, which is shorter than a page.
  return common_prefix(tokens, resident.tokens) + page_tokens_ + resident.reply_tokens >=
         resident.tokens.size();
}

// Sequences share cells only from their start, so the last one decides.
bool Residents::holds(int32_t sequence, const Overlap& other) const {
  if (other.tokens == 0) return true;
  const size_t last = other.tokens - 1;
  return last < length(sequence) && at(sequence).cells[last] == at(other.sequence).cells[last];
}

// A sequence is worth the cells that only it holds, and less the longer it has been idle.
std::optional<int32_t> Residents::least_useful(std::optional<int32_t> spared) const {
  std::optional<int32_t> victim;
  double least = std::numeric_limits<double>::infinity();
  for (const int32_t sequence : idle()) {
    if (sequence == spared) continue;
    const Resident& resident = at(sequence);
    const auto own = std::ranges::partition_point(
        resident.cells, [&](uint32_t cell) { return holders_[cell].all > 1; });
    const double worth = static_cast<double>(resident.cells.end() - own) /
                         static_cast<double>(stops_ - resident.stopped_at + 1);
    if (worth >= least) continue;
    least = worth;
    victim = sequence;
  }
  return victim;
}

size_t Residents::tokens_in_place(int32_t sequence) const {
  const std::vector<uint32_t>& cells = at(sequence).cells;
  size_t count = 0;
  while (count < cells.size() && cells[count] == count) ++count;
  return count;
}

size_t Residents::tokens_in_order(int32_t sequence) const {
  const std::vector<uint32_t>& cells = at(sequence).cells;
  const auto end =
      std::lower_bound(cells.begin(), std::ranges::is_sorted_until(cells), first_free_);
  return static_cast<size_t>(end - cells.begin());
}

size_t Residents::runs(int32_t sequence, size_t begin, size_t end) const {
  const std::vector<uint32_t>& cells = at(sequence).cells;
  size_t count = 0;
  for (size_t position = begin; position < end; ++position)
    count += position == begin || cells[position] != cells[position - 1] + 1;
  return count;
}

// For those tokens of a running sequence that have none.
void Residents::add_cells(Resident& resident) {
  while (resident.cells.size() < resident.tokens.size()) {
    if (first_free_ == holders_.size()) holders_.emplace_back();
    holders_[first_free_] = {1, 1};
    resident.cells.push_back(first_free_);
    ++used_cells_;
    ++running_cells_;
    while (first_free_ < holders_.size() && holders_[first_free_].all > 0) ++first_free_;
  }
}

void Residents::release_cells(Resident& resident, size_t begin) {
  for (const uint32_t cell : std::span(resident.cells).subspan(begin)) {
    if (resident.status == Status::kRunning) running_cells_ -= --holders_[cell].running == 0;
    if (--holders_[cell].all > 0) continue;
    --used_cells_;
    first_free_ = std::min(first_free_, cell);
  }
  resident.cells.resize(begin);
}

}  // namespace reprise::llama
