#include "cache/loan.h"

#include <algorithm>
#include <utility>

namespace reprise {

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
  const std::scoped_lock lock(mutex_);
  if (!pages_.empty()) {
    store_.download(pages_, offset, out);
  } else if (!copy_.empty()) {
    std::copy_n(&copy_[offset], out.size(), out.data());
  }
  return !pages_.empty() || !copy_.empty();
}

bool Loan::write(size_t offset, std::span<const std::byte> in) {
  const std::scoped_lock lock(mutex_);
  if (!pages_.empty()) store_.upload(pages_, offset, in);
  return !pages_.empty();
}

void Loan::recall() {
  const std::scoped_lock lock(mutex_);
  if (spill_ != nullptr && spill_->take(bytes_)) {
    copy_.resize(bytes_);
    store_.download(pages_, 0, copy_);
  }
  pages_.clear();
}

std::shared_ptr<Loan> Lent::lend(PageStore& store, PageTable pages, size_t bytes, Spill& spill) {
  std::shared_ptr<Loan> loan = loan_.lock();
  if (!loan) loan = std::make_shared<Loan>(store, pages, bytes, offered ? nullptr : &spill);
  loan_ = loan;
  offered = true;
  return loan;
}

void Lent::recall() {
  if (const std::shared_ptr<Loan> loan = std::exchange(loan_, {}).lock()) loan->recall();
  offered = false;
}

}  // namespace reprise
