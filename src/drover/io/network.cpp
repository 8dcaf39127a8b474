#include <drover/io/network.hpp>
#include <drover/messages/text.hpp>

#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>

namespace drover::io {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;

bool connect(asio::io_context& context, tcp::socket& socket, const Url& url, Duration deadline) {
  boost::system::error_code failed;
  const auto addresses = tcp::resolver(context).resolve(url.host, url.port, failed);
  // Each address gets its share of the time, since one that drops packets would take all of it.
  for (const auto& address : addresses) {
    bool connected = false;
    socket.async_connect(address, [&](const auto& error) { connected = !error; });
    context.run_for(deadline / addresses.size());
    if (!connected) socket.close(failed);
    context.restart();
    context.run();
    context.restart();
    if (connected && socket.is_open()) return true;
  }
  return false;
}

std::string to_pem(X509* certificate) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> memory(BIO_new(BIO_s_mem()), BIO_free);
  PEM_write_bio_X509(memory.get(), certificate);
  char* text = nullptr;
  const auto size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<std::size_t>(size)};
}

}  // namespace

bool accepts_connections(const Url& url, Duration deadline) {
  asio::io_context context;
  tcp::socket socket(context);
  return connect(context, socket, url, deadline);
}

std::optional<std::string> verified_root(const Url& url, const std::filesystem::path& bundle,
                                         Duration deadline) {
  asio::io_context context;
  asio::ssl::context tls(asio::ssl::context::tls_client);
  asio::ssl::stream<tcp::socket> stream(context, tls);
  if (!connect(context, stream.next_layer(), url, deadline)) return std::nullopt;

  boost::system::error_code failed;
  tls.load_verify_file(bundle, failed);
  if (failed) return std::nullopt;
  stream.set_verify_mode(asio::ssl::verify_peer);
  stream.set_verify_callback(asio::ssl::host_name_verification(url.host));
  asio::ip::make_address(url.host, failed);
  if (failed) SSL_set_tlsext_host_name(stream.native_handle(), url.host.c_str());

  bool verified = false;
  stream.async_handshake(asio::ssl::stream_base::client,
                         [&](const auto& error) { verified = !error; });
  context.run_for(deadline);
  if (!verified) return std::nullopt;
  const auto* chain = SSL_get0_verified_chain(stream.native_handle());
  return to_pem(sk_X509_value(chain, sk_X509_num(chain) - 1));
}

std::filesystem::path system_ca_bundle() { return X509_get_default_cert_file(); }

}  // namespace drover::io
