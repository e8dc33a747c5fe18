// SPDX-License-Identifier: GPL-2.0

//! Receive-side scaling, which only ConnectX has.

use hca::connectx::{
    self,
    HashFunction,
    RssContext,
    RSS_KEY_SIZE, //
};
use queue::layout::log2;

/// The fields of a frame that receive-side scaling hashes. The ports only count with the addresses.
#[derive(Clone, Copy, Debug, Default)]
pub struct HashFields {
    /// The addresses of IPv4.
    pub ipv4: bool,
    /// The addresses of IPv6.
    pub ipv6: bool,
    /// The ports of TCP.
    pub tcp: bool,
    /// The ports of UDP.
    pub udp: bool,
}

/// How a QP with no receive queue spreads frames over others.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    /// The first of those QPs, which is a multiple of their number.
    pub first: u32,
    /// Their number, a power of two.
    pub queues: u32,
    /// The hash.
    pub function: HashFunction,
    /// Its key.
    pub key: [u8; RSS_KEY_SIZE],
    /// Its input.
    pub fields: HashFields,
}

impl Spread {
    /// Makes `qp` the context of such a QP.
    pub(crate) fn amend(&self, qp: connectx::QpContext) -> connectx::QpContext {
        let fields = self.fields;
        RssContext::zeroed()
            .with_qp(qp.with_rss(true))
            .with_log_qps(log2(self.queues))
            .with_base_qpn(self.first)
            .with_default_qpn(self.first)
            .with_udp_base_qpn(if fields.udp { self.first } else { 0 })
            .with_function(self.function)
            .with_key(self.key)
            .with_ipv4(fields.ipv4)
            .with_ipv6(fields.ipv6)
            .with_tcp_ipv4(fields.tcp && fields.ipv4)
            .with_tcp_ipv6(fields.tcp && fields.ipv6)
            .with_udp_ipv4(fields.udp && fields.ipv4)
            .with_udp_ipv6(fields.udp && fields.ipv6)
            .qp()
    }
}
