#include <drover/io/cipher.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <boost/algorithm/hex.hpp>

#include <memory>

namespace drover::io {
namespace {

using Key = std::array<unsigned char, 32>;

constexpr int nonce_bytes = 12;
constexpr int tag_bytes = 16;
constexpr std::size_t header_bytes = nonce_bytes + tag_bytes;

Key hmac(std::string_view key, std::string_view text) {
  Key sum{};
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
       reinterpret_cast<const unsigned char*>(text.data()), text.size(), sum.data(), nullptr);
  return sum;
}

/// Works in place on a nonce, a tag and a text, in that order.
bool run_cipher(std::string_view secret, std::string& box, bool encrypts) {
  const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> context(
      EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  auto* nonce = reinterpret_cast<unsigned char*>(box.data());
  auto* tag = nonce + nonce_bytes;
  auto* text = tag + tag_bytes;
  int size = 0;
  return (!encrypts || RAND_bytes(nonce, nonce_bytes) == 1) &&
         EVP_CipherInit(context.get(), EVP_aes_256_gcm(), hmac(secret, "seal").data(), nonce,
                        encrypts ? 1 : 0) == 1 &&
         EVP_CipherUpdate(context.get(), text, &size, text,
                          static_cast<int>(box.size() - header_bytes)) == 1 &&
         (encrypts ||
          EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_GCM_SET_TAG, tag_bytes, tag) == 1) &&
         EVP_CipherFinal(context.get(), text + size, &size) == 1 &&
         (!encrypts ||
          EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_GCM_GET_TAG, tag_bytes, tag) == 1);
}

}  // namespace

std::string keyed_digest(std::string_view key, std::string_view text) {
  std::string digits;
  boost::algorithm::hex_lower(hmac(key, text), std::back_inserter(digits));
  return digits;
}

bool same_secret(std::string_view first, std::string_view second) {
  const auto sum = digest(first);
  return CRYPTO_memcmp(sum.data(), digest(second).data(), sum.size()) == 0;
}

std::string seal(std::string_view secret, std::string_view text) {
  auto box = std::string(header_bytes, '\0').append(text);
  if (!run_cipher(secret, box, true))
    throw Failure(ErrorCode::internal_error, "OpenSSL cannot encrypt");
  return base64(box);
}

std::optional<std::string> unseal(std::string_view secret, std::string_view sealed) {
  auto box = attempt([&] { return from_base64(sealed, "it"); });
  if (!box.ok() || box.value().size() < header_bytes || !run_cipher(secret, box.value(), false))
    return std::nullopt;
  return box.value().substr(header_bytes);
}

}  // namespace drover::io
