#include "base/digest.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <xxhash.h>

#include <mutex>
#include <random>

#include "base/error.h"

namespace reprise {
namespace {

std::string hex_of(XXH128_hash_t hash) {
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

Sha256 sha256(std::initializer_list<Bytes> parts) {
  // Looking the algorithm up takes longer than hashing a page's tokens.
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  if (EVP_DigestInit_ex(context.get(), algorithm, nullptr) != 1)
    throw Error("OpenSSL has no SHA-256");
  for (const Bytes part : parts) EVP_DigestUpdate(context.get(), part.data(), part.size());
  Sha256 digest{};
  EVP_DigestFinal_ex(context.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return digest;
}

std::string sha256_hex(std::string_view bytes) {
  return fmt::format("{:02x}", fmt::join(sha256({bytes_of(bytes)}), ""));
}

std::string base64(Bytes bytes) {
  std::string text(4 * ((bytes.size() + 2) / 3), '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  const int padding = (text.ends_with('=') ? 1 : 0) + (text.ends_with("==") ? 1 : 0);
  bytes.resize(static_cast<size_t>(std::max(size - padding, 0)));
  return bytes;
}

uint64_t quick_hash(Bytes bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string quick_hash_128_hex(Bytes bytes) {
  return hex_of(XXH3_128bits(bytes.data(), bytes.size()));
}

Checksum::Checksum()
    : state_(XXH3_createState(), [](XXH3_state_s* state) { XXH3_freeState(state); }) {
  if (XXH3_64bits_reset(state_.get()) != XXH_OK) throw std::bad_alloc();
}

void Checksum::add(Bytes bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

uint64_t Checksum::value() const {
  return XXH3_64bits_digest(state_.get());
}

// XXH3 keeps the same state for both widths.
std::string Checksum::hex_128() const {
  return hex_of(XXH3_128bits_digest(state_.get()));
}

uint64_t random_bits() {
  // A `thread_local` device would take 5 KB of every thread's stack.
  static std::mutex mutex;
  static std::random_device device;
  const std::scoped_lock lock(mutex);
  return std::uniform_int_distribution<uint64_t>()(device);
}

std::string random_hex(size_t digits) {
  std::string hex;
  while (hex.size() < digits) hex += fmt::format("{:016x}", random_bits());
  return hex.substr(0, digits);
}

}  // namespace reprise
