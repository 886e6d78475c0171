#include "serving/image_encoder.h"

#include <spdlog/spdlog.h>

#include <array>
#include <bit>
#include <utility>

#include "base/clock.h"
#include "base/error.h"

namespace reprise {
namespace {

std::string_view key_of(const Image& image) {
  return {reinterpret_cast<const char*>(image.digest.data()), image.digest.size()};
}

// Makes what `read` throws the fault of the request's image.
template <class Read>
auto blaming(const Image& image, Read read) try {
  return read();
} catch (const Error& error) {
  throw RequestError(Fault::kInvalid, image.path, "the image '{}' cannot be read: {}", image.path,
                     error.what());
}

}  // namespace

ImageEncoder::ImageEncoder(std::unique_ptr<VisionTower> tower, std::string identity,
                           Runtime& runtime)
    : tower_(std::move(tower)),
      identity_(std::move(identity)),
      runtime_(runtime),
      longest_uncut_(tower_->longest_uncut()) {}

// The tokens that mark an image's start hold its digest too. Their state is the same for any image,
// so two images would have to agree in at least 62 bits before one could get the other's.
PromptImage ImageEncoder::append(const std::shared_ptr<const Image>& image,
                                 std::string_view cache_namespace, Tokens& tokens) {
  const Source source{image, std::string(cache_namespace), size_of(*image, cache_namespace)};
  const auto layout = blaming(*image, [&] {
    auto own = std::make_shared<const ImageLayout>(tower_->layout(source.size));
    for (const ImageLayout::Tile& tile : own->tiles) {
      if (!own->is_causal && tile.tokens > longest_uncut_)
        throw Error("it takes {} tokens, and a step holds {}; make it less narrow", tile.tokens,
                    longest_uncut_);
    }
    return own;
  });
  const size_t position = tokens.size();
  const auto words =
      std::bit_cast<std::array<uint32_t, 8>>(sha256({bytes_of(identity_), image->digest}));
  for (size_t index = 0; index < layout->tokens.size(); ++index)
    tokens.push_back(static_cast<Token>(words[index % words.size()] | (1U << 31U)));
  return {position, layout,
          [this, source] {
            auto embeddings = std::make_shared<ImageEmbeddings>();
            worker_.post(
                [this, source, wanted = std::weak_ptr(embeddings)] { encode(source, wanted); });
            return embeddings;
          },
          [this, source] { check(source); }};
}

ImageSize ImageEncoder::size_of(const Image& image, std::string_view cache_namespace) {
  if (std::vector<ImageSize> known; sizes_.append(cache_namespace, key_of(image), known))
    return known.front();
  const ImageSize size = blaming(image, [&] { return ImageSize::read(image.base64); });
  sizes_.add(cache_namespace, key_of(image), {&size, 1});
  return size;
}

std::vector<uint8_t> ImageEncoder::decode(const Source& source) {
  decoders_.acquire();
  const std::unique_ptr<std::counting_semaphore<>, void (*)(std::counting_semaphore<>*)> turn(
      &decoders_, [](std::counting_semaphore<>* decoders) { decoders->release(); });
  const Image& image = *source.image;
  std::vector<uint8_t> rgb =
      blaming(image, [&] { return decode_pixels(image.base64, source.size); });
  undamaged_.add(source.cache_namespace, key_of(image), {});
  return rgb;
}

void ImageEncoder::check(const Source& source) {
  if (std::vector<char> none;
      !undamaged_.append(source.cache_namespace, key_of(*source.image), none))
    decode(source);
}

// One thread does this, so an image that two requests wait for is encoded once.
void ImageEncoder::encode(const Source& source, const std::weak_ptr<ImageEmbeddings>& wanted) {
  if (wanted.expired()) return;
  const Image& image = *source.image;
  std::vector<float> rows;
  std::exception_ptr failure;
  try {
    if (!embeddings_.append(source.cache_namespace, key_of(image), rows)) {
      const Clock::time_point start = Clock::now();
      auto encoded = tower_->encode(source.size, decode(source), [&] { return !wanted.expired(); });
      if (!encoded) return;
      rows = std::move(*encoded);
      embeddings_.add(source.cache_namespace, key_of(image), rows);
      spdlog::info("image: encoded {}x{} in {:.0f}ms", source.size.width, source.size.height,
                   milliseconds_since(start));
    }
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  if (const std::shared_ptr<ImageEmbeddings> embeddings = wanted.lock()) {
    embeddings->rows = std::move(rows);
    embeddings->failure = failure;
    embeddings->is_done = true;
    runtime_.wake();
  }
}

}  // namespace reprise
