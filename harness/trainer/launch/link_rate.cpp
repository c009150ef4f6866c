#include "trainer/launch/link_rate.hpp"

#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "core/files.hpp"
#include "core/text.hpp"
#include "trainer/launch/cards.hpp"

namespace lockstep {
namespace {

/// Zero where the bytes are too few.
template <class Struct>
Struct struct_at(std::string_view bytes) {
  Struct value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string_view after_padded(std::string_view bytes, std::size_t length) {
  return bytes.substr(std::min<std::size_t>(bytes.size(), NLMSG_ALIGN(length)));
}

/// The value of one of netlink's attributes. Empty if it is not there.
std::string_view attribute_in(std::string_view attributes, unsigned type) {
  for (auto head = struct_at<rtattr>(attributes);
       head.rta_len >= sizeof head && head.rta_len <= attributes.size();
       head = struct_at<rtattr>(attributes = after_padded(attributes, head.rta_len))) {
    if ((head.rta_type & ~unsigned{NLA_F_NESTED}) == type)
      return attributes.substr(sizeof head, head.rta_len - sizeof head);
  }
  return {};
}

/// The kernel's description of each queueing discipline, which no file in /sys has.
std::vector<std::string> queueing_disciplines() {
  const int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
  if (kernel < 0) return {};
  const struct {
    nlmsghdr head;
    tcmsg body;
  } request{{sizeof request, RTM_GETQDISC, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}, {}};
  std::vector<std::string> found;
  std::string buffer(std::size_t{1} << 16U, '\0');
  for (bool more = send(kernel, &request, sizeof request, 0) > 0; more;) {
    const ssize_t count = recv(kernel, buffer.data(), buffer.size(), 0);
    std::string_view left(buffer.data(), std::max<ssize_t>(count, 0));
    do {
      const auto head = struct_at<nlmsghdr>(left);
      more = head.nlmsg_type == RTM_NEWQDISC && head.nlmsg_len >= sizeof head;
      if (more) found.emplace_back(after_padded(left.substr(0, head.nlmsg_len), sizeof head));
      left = after_padded(left, head.nlmsg_len);
    } while (more && !left.empty());
  }
  close(kernel);
  return found;
}

/// As in "10000" or "400 Gb/sec (4X NDR)".
double leading_number_in(const fs::path& file) {
  const std::string text = read_start(file, 64);
  return parse_number(text.substr(0, text.find(' '))).value_or(0);
}

fs::path rdma_device_folder(const std::string& port, const fs::path& root) {
  return root / "sys/class/infiniband" / port.substr(0, port.find(':'));
}

double rdma_port_gbps(const std::string& port, const fs::path& root) {
  return leading_number_in(rdma_device_folder(port, root) / "ports" / port.substr(port.find(':') + 1) /
                           "rate");
}

/// A veth claims 10 Gbit/s whatever it can carry, so only real devices count. Zero if there is none.
double device_gbps(const fs::path& interface) {
  std::error_code none;
  if (fs::exists(interface / "device", none))
    return std::max(0.0, leading_number_in(interface / "speed") / 1e3);
  double gbps = 0;
  for (const auto& entry : fs::directory_iterator(interface, none)) {
    if (entry.path().filename().string().starts_with("lower_"))
      gbps = std::max(gbps, device_gbps(entry.path()));
  }
  return gbps;
}

/// The lesser of the interface's own rate, if that is positive, and of the rate that `tc` limits it to.
std::optional<double> after_shaping(const std::string& interface, double gbps) {
  const std::map<int, double> shaped = shaped_rates_gbps();
  if (const auto own = shaped.find(static_cast<int>(if_nametoindex(interface.c_str()))); own != shaped.end())
    gbps = gbps > 0 ? std::min(gbps, own->second) : own->second;
  return gbps > 0 ? std::optional(gbps) : std::nullopt;
}

}  // namespace

std::map<int, double> shaped_rates_gbps() {
  std::map<int, double> rates;
  for (const std::string& discipline : queueing_disciplines()) {
    const std::string_view attributes = after_padded(discipline, sizeof(tcmsg));
    if (!attribute_in(attributes, TCA_KIND).starts_with("tbf")) continue;
    const std::string_view options = attribute_in(attributes, TCA_OPTIONS);
    const auto bytes_per_s =
        std::max<std::uint64_t>(struct_at<tc_tbf_qopt>(attribute_in(options, TCA_TBF_PARMS)).rate.rate,
                                struct_at<std::uint64_t>(attribute_in(options, TCA_TBF_RATE64)));
    rates[struct_at<tcmsg>(discipline).tcm_ifindex] = 8 * static_cast<double>(bytes_per_s) / 1e9;
  }
  return rates;
}

std::optional<double> link_gbps(const std::string& interface, bool uses_rdma) {
  double gbps = 0;
  for (const std::string& port : uses_rdma ? rdma_ports() : Names()) gbps += rdma_port_gbps(port, "/");
  if (gbps > 0) return gbps;
  return after_shaping(interface, leading_number_in(fs::path("/sys/class/net") / interface / "speed") / 1e3);
}

Json card_details(const std::string& card, const fs::path& root) {
  const auto if_known = [](double value) { return value > 0 ? Json(value) : Json(); };
  const double port_gbps = rdma_port_gbps(card, root);
  if (port_gbps == 0) {
    const fs::path interface = root / "sys/class/net" / card;
    return {{"gbps", or_null(after_shaping(card, device_gbps(interface)))},
            {"mtu", if_known(leading_number_in(interface / "mtu"))},
            {"rdma", false}};
  }
  double mtu = 0;
  std::error_code none;
  for (const auto& interface : fs::directory_iterator(rdma_device_folder(card, root) / "device/net", none))
    mtu = std::max(mtu, leading_number_in(interface.path() / "mtu"));
  return {{"gbps", port_gbps}, {"mtu", if_known(mtu)}, {"rdma", true}};
}

}  // namespace lockstep
