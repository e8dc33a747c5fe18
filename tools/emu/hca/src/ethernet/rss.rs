// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receive-side scaling: the hash of a frame, and the QP that it selects.

use hca::connectx::{HashFunction, RssContext, RSS_KEY_SIZE};
use wire::offload::Flow;

/// `input` is at least four bytes shorter than the key.
fn toeplitz(key: &[u8; RSS_KEY_SIZE], input: &[u8]) -> u32 {
    let mut hash = 0;
    for (byte, key) in input.iter().zip(key.windows(5)) {
        let window = key.iter().fold(0, |bits, &it| (bits << 8) | u64::from(it));
        for bit in (0..8).filter(|bit| byte & (0x80 >> bit) != 0) {
            hash ^= (window >> (8 - bit)) as u32;
        }
    }
    hash
}

/// No source defines this hash. Here every byte of the input reaches the bits that select the QP,
/// and both directions of a flow hash alike.
fn xor(input: &[u8]) -> u32 {
    let halves = input.chunks_exact(2);
    let sum = halves.fold(0, |sum, it| sum ^ u16::from_be_bytes([it[0], it[1]]));
    (u32::from(sum) << 16) | u32::from(sum ^ (sum >> 8))
}

/// The QPN for a frame that holds `flow`, and its hash.
pub(crate) fn spread(rss: &RssContext, flow: Option<&Flow>) -> (u32, u32) {
    let Some(flow) = flow else {
        return (rss.default_qpn(), 0);
    };
    let (by_addresses, by_tcp, by_udp) = match flow.ipv4 {
        true => (rss.ipv4(), rss.tcp_ipv4(), rss.udp_ipv4()),
        false => (rss.ipv6(), rss.tcp_ipv6(), rss.udp_ipv6()),
    };
    let (base, ports) = match (flow.tcp_ports, flow.udp_ports) {
        (Some(ports), _) if by_tcp => (rss.base_qpn(), Some(ports)),
        (_, Some(ports)) if by_udp => (rss.udp_base_qpn(), Some(ports)),
        _ if by_addresses => (rss.base_qpn(), None),
        _ => return (rss.default_qpn(), 0),
    };
    let mut input = flow.addresses.to_vec();
    input.extend(ports.into_iter().flatten().flat_map(u16::to_be_bytes));
    let hash = match rss.function() {
        HashFunction::TOEPLITZ => toeplitz(&rss.key(), &input),
        _ => xor(&input),
    };
    (base + hash % (1 << rss.log_qps()), hash)
}
