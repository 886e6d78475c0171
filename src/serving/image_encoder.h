#pragma once

#include <cstddef>
#include <memory>
#include <semaphore>
#include <string>
#include <string_view>

#include "base/text_cache.h"
#include "base/workers.h"
#include "chat/image.h"
#include "engine/vision_tower.h"
#include "runtime/runtime.h"

namespace reprise {

/// Gives a model's images their tokens at once, and their embeddings only when the scheduler has to
/// compute them. Safe to use from any thread.
class ImageEncoder {
 public:
  /// For the embeddings of recent images, which serve where an image follows a changed prefix.
  static constexpr size_t kCacheBytes = size_t{256} << 20U;

  /// `identity` covers the tower's weights and fingerprint. `runtime` is woken after each image.
  ImageEncoder(std::unique_ptr<VisionTower> tower, std::string identity, Runtime& runtime);

  /// As `AppendImage`. The result must not be used once this is gone.
  PromptImage append(const std::shared_ptr<const Image>& image, std::string_view cache_namespace,
                     Tokens& tokens);

 private:
  /// An image whose header has been read.
  struct Source {
    std::shared_ptr<const Image> image;
    std::string cache_namespace;
    ImageSize size;
  };

  ImageSize size_of(const Image& image, std::string_view cache_namespace);
  std::vector<uint8_t> decode(const Source& source);
  void check(const Source& source);
  void encode(const Source& source, const std::weak_ptr<ImageEmbeddings>& wanted);

  std::unique_ptr<VisionTower> tower_;
  std::string identity_;
  Runtime& runtime_;
  size_t longest_uncut_;
  // These are by the image's digest.
  TextCache<ImageSize> sizes_{size_t{4} << 20U};
  TextCache<char> undamaged_{size_t{4} << 20U};
  TextCache<float> embeddings_{kCacheBytes};
  // The largest image takes over 500 MB while it is decoded.
  std::counting_semaphore<> decoders_{2};
  Workers worker_{1};  // Last, so that it ends first.
};

}  // namespace reprise
