#include "cache/loan.h"

#include <algorithm>
#include <cstring>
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

Loan::Loan(PageTable pages, size_t page_bytes, size_t bytes, Spill* spill)
    : pages_(pages.begin(), pages.end()), page_bytes_(page_bytes), bytes_(bytes), spill_(spill) {}

Loan::~Loan() {
  if (!copy_.empty()) spill_->give_back(bytes_);
}

template <class Copy>
bool Loan::for_each_part(size_t offset, size_t size, Copy copy) {
  if (pages_.empty()) return false;
  for (size_t done = 0; done < size;) {
    const size_t within = (offset + done) % page_bytes_;
    const size_t part = std::min(size - done, page_bytes_ - within);
    copy(pages_[(offset + done) / page_bytes_] + within, done, part);
    done += part;
  }
  return true;
}

bool Loan::read(size_t offset, std::span<std::byte> out) {
  const std::scoped_lock lock(mutex_);
  return for_each_part(offset, out.size(), [&](const std::byte* own, size_t at, size_t size) {
    std::memcpy(&out[at], own, size);
  });
}

bool Loan::write(size_t offset, std::span<const std::byte> in) {
  const std::scoped_lock lock(mutex_);
  return for_each_part(offset, in.size(), [&](std::byte* own, size_t at, size_t size) {
    std::memcpy(own, &in[at], size);
  });
}

void Loan::recall() {
  const std::scoped_lock lock(mutex_);
  if (spill_ == nullptr || !spill_->take(bytes_)) {
    pages_.clear();
    return;
  }
  copy_.reserve(bytes_);
  for_each_part(0, bytes_, [&](const std::byte* own, size_t, size_t size) {
    copy_.insert(copy_.end(), own, own + size);
  });
  pages_ = {copy_.data()};
  page_bytes_ = bytes_;
}

std::shared_ptr<Loan> Lent::lend(PageTable pages, size_t page_bytes, size_t bytes, Spill& spill) {
  std::shared_ptr<Loan> loan = loan_.lock();
  if (!loan) loan = std::make_shared<Loan>(pages, page_bytes, bytes, offered ? nullptr : &spill);
  loan_ = loan;
  offered = true;
  return loan;
}

void Lent::recall() {
  if (const std::shared_ptr<Loan> loan = std::exchange(loan_, {}).lock()) loan->recall();
  offered = false;
}

}  // namespace reprise
