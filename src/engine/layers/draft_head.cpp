#include "engine/layers/draft_head.h"

#include "base/error.h"

namespace reprise::layers {

DraftHead::DraftHead(Loader& loader, const Site& site)
    : epsilon_(site.spec.norm_epsilon),
      residual_(site.residual),
      hidden_(loader.buffer("hidden", residual_.size)),
      earlier_(loader.buffer("earlier hidden", residual_.size)),
      joined_(loader.buffer("joined", 2 * residual_.size)),
      update_(loader.buffer("update", residual_.size)),
      delay_(loader.delay(1, residual_.size)),
      before_attention_(load_norms(loader, site, "attn_norm")),
      before_feed_forward_(load_norms(loader, site, site.spec.feed_forward_norm)),
      attention_(load_attention(loader, site)),
      feed_forward_(load_feed_forward(loader, site)) {
  const std::string name = site.prefix + "nextn.";
  const std::string own_norm = name + "shared_head_norm.weight";
  embedding_norm_ = loader.vector(name + "enorm.weight", residual_.size);
  hidden_norm_ = loader.vector(name + "hnorm.weight", residual_.size);
  final_norm_ = loader.vector(loader.has(own_norm) ? own_norm : site.spec.final_norm + ".weight",
                              residual_.size);
  join_ = loader.linear(name + "eh_proj", residual_.size, joined_.size);
}

void DraftHead::take_embeddings(Backend& ops) const {
  ops.rms_norm(residual_, embedding_norm_, epsilon_, joined_.parts(2)[0]);
}

void DraftHead::join(Backend& ops) const {
  ops.rms_norm(earlier_, hidden_norm_, epsilon_, joined_.parts(2)[1]);
  ops.project(joined_.spent(), {{join_, residual_}});
}

void DraftHead::remember(Step& step, std::span<const Slice> slices) {
  Backend& ops = step.backend();
  ops.copy(hidden_, earlier_);
  ops.convolve(earlier_, delay_);
  join(ops);
  attention_->store(step, before_attention_->read(ops));
  hold(slices);
}

Tensor DraftHead::draft(Step& step, std::span<const Slice> slices) {
  Backend& ops = step.backend();
  rows_.clear();
  for (const Slice& slice : slices) {
    const std::optional<size_t> row = row_of(slice.sequence, slice.position);
    if (!row) throw Error("the draft head has no hidden state for a slice");
    rows_.push_back(*row);
  }
  ops.gather(hidden_, rows_, earlier_);
  join(ops);
  attention_->run(step, before_attention_->read(ops), update_);
  before_attention_->write(ops, update_);
  feed_forward_->run(step, before_feed_forward_->read(ops), update_);
  before_feed_forward_->write(ops, update_);
  ops.rms_norm(residual_, final_norm_, epsilon_, hidden_);
  hold(slices);
  return hidden_;
}

void DraftHead::hold(std::span<const Slice> slices) {
  held_.clear();
  for (size_t row = 0; const Slice& slice : slices) {
    const size_t length = slice.position + slice.tokens.size() + 1 - slice.outputs;
    held_.push_back({slice.sequence, length, row, slice.outputs});
    row += slice.outputs;
  }
}

std::optional<size_t> DraftHead::row_of(const Sequence* sequence, size_t length) const {
  for (const Held& held : held_) {
    if (held.sequence == sequence && length >= held.length && length < held.length + held.rows)
      return held.first_row + (length - held.length);
  }
  return std::nullopt;
}

}  // namespace reprise::layers
