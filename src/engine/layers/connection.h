#pragma once

#include <memory>
#include <string>

#include "engine/layers/blocks.h"

namespace reprise::layers {

/// How a block gets its input from the residual, and how its output goes back there.
class Connection {
 public:
  Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  virtual Tensor read(Backend& ops) const = 0;
  /// `update` is spent.
  virtual void write(Backend& ops, Tensor update) const = 0;
};

/// An RMS norm before the block and one after it, where their names are not empty.
std::unique_ptr<Connection> load_norms(Loader& loader, const Site& site, const std::string& before,
                                       const std::string& after = "");

/// A gated mean of the residual's streams, and a share of the output for each. One that is only
/// `read` has no such shares.
std::unique_ptr<Connection> load_hyper_connection(Loader& loader, const Site& site,
                                                  const std::string& name, bool writes = true);
/// The shares, which last from `read` to `write`.
Tensor stream_shares(Loader& loader, const arch::ModelSpec& spec);

}  // namespace reprise::layers
