#include "cache/loan.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "cache/log_throttle.h"

namespace reprise {

// A device that has failed fails for every page, so once a minute is enough.
void warn_of_store(const Error& error) {
  static LogThrottle throttle;
  if (throttle.allows())
    spdlog::warn("cache: pages cannot be copied to or from the tiers: {}", error.what());
}

bool Spill::take(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (bytes_ + bytes > most_bytes_) return false;
  bytes_ += bytes;
  return true;
}

void Spill::give_back(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  bytes_ -= bytes;
  if (bytes_ == 0) emptied_.notify_all();
}

void Spill::wait_until_empty(Clock::duration longest) {
  std::unique_lock lock(mutex_);
  emptied_.wait_for(lock, longest, [&] { return bytes_ == 0; });
}

Loan::Loan(PageStore& store, PageTable pages, size_t bytes, Spill* spill)
    : store_(store), pages_(pages.begin(), pages.end()), bytes_(bytes), spill_(spill) {}

Loan::~Loan() {
  if (!copy_.empty()) spill_->give_back(bytes_);
}

bool Loan::read(size_t offset, std::span<std::byte> out) {
  return in_pieces(out.size(), [&](size_t first, size_t size) {
    if (!pages_.empty()) {
      store_.download(pages_, offset + first, out.subspan(first, size));
    } else if (!copy_.empty()) {
      std::copy_n(&copy_[offset + first], size, &out[first]);
    }
    return !pages_.empty() || !copy_.empty();
  });
}

bool Loan::write(size_t offset, std::span<const std::byte> in) {
  return in_pieces(in.size(), [&](size_t first, size_t size) {
    if (!pages_.empty()) store_.upload(pages_, offset + first, in.subspan(first, size));
    return !pages_.empty();
  });
}

// The lock is given up between pieces, so a recall does not wait for a whole checkpoint's copy.
bool Loan::in_pieces(size_t bytes, const std::function<bool(size_t, size_t)>& copy) try {
  constexpr size_t kPieceBytes = size_t{16} << 20U;
  for (size_t first = 0; first < bytes; first += kPieceBytes) {
    if (is_dropped_) return false;
    const std::scoped_lock lock(mutex_);
    if (!copy(first, std::min(kPieceBytes, bytes - first))) return false;
  }
  return true;
} catch (const Error& error) {
  warn_of_store(error);
  return false;
}

bool Loan::use(const std::function<bool(PageTable)>& body) {
  const std::scoped_lock lock(mutex_);
  return !pages_.empty() && body(pages_);
}

void Loan::recall() {
  is_dropped_ = spill_ == nullptr;
  const std::scoped_lock lock(mutex_);
  if (spill_ != nullptr && spill_->take(bytes_)) {
    copy_.resize(bytes_);
    store_.download(pages_, 0, copy_);
  }
  pages_.clear();
}

std::shared_ptr<Loan> Lent::lend(PageStore& store, PageTable pages, size_t bytes, Spill* spill) {
  std::shared_ptr<Loan> loan = loan_.lock();
  if (!loan) loan = std::make_shared<Loan>(store, pages, bytes, offered ? nullptr : spill);
  loan_ = loan;
  offered = true;
  return loan;
}

void Lent::recall() {
  if (const std::shared_ptr<Loan> loan = std::exchange(loan_, {}).lock()) loan->recall();
  offered = false;
}

}  // namespace reprise
