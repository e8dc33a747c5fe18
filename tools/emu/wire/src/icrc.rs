// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The invariant CRC, which takes every field that a switch or a router may change as all ones.

use crc::{Crc, Table, CRC_32_ISO_HDLC};
use hca::packet::{Bth, Lrh, ICRC_SIZE};

use crate::envelope::Encapsulation;

static ICRC: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISO_HDLC);

/// The bits to set in an IPv4 header and a UDP one: the type of service, the TTL and both checksums.
const IPV4_AND_UDP: [(usize, u8); 6] = [
    (1, 0xff),
    (8, 0xff),
    (10, 0xff),
    (11, 0xff),
    (26, 0xff),
    (27, 0xff),
];
/// The same in a GRH or an IPv6 header: the traffic class, the flow label and the hop limit.
const GRH: [(usize, u8); 5] = [(0, 0x0f), (1, 0xff), (2, 0xff), (3, 0xff), (7, 0xff)];
const UDP_AFTER_IPV6: [(usize, u8); 2] = [(46, 0xff), (47, 0xff)];
/// The byte of a BTH that holds the congestion bits.
const BTH_CONGESTION: usize = 4;

fn checksum(prefix: &[u8], packet: &[u8], bth: usize, variant: &[(usize, u8)]) -> [u8; ICRC_SIZE] {
    let (headers, rest) = packet.split_at(bth + Bth::SIZE);
    let mut headers = headers.to_vec();
    for &(at, bits) in variant {
        headers[at] |= bits;
    }
    headers[bth + BTH_CONGESTION] = 0xff;
    let mut digest = ICRC.digest();
    for part in [prefix, &headers, rest] {
        digest.update(part);
    }
    digest.finalize().to_le_bytes()
}

/// Of a packet whose BTH follows its LRH. Only the virtual lane may change on its way.
pub(crate) fn of_local(packet: &[u8]) -> [u8; ICRC_SIZE] {
    checksum(&[], packet, Lrh::SIZE, &[(0, 0xf0)])
}

/// Of a packet from its GRH or its IP header on.
pub(crate) fn of_routed(packet: &[u8], encapsulation: Encapsulation) -> [u8; ICRC_SIZE] {
    let variant: &[_] = match encapsulation {
        Encapsulation::Grh => &GRH,
        Encapsulation::Ipv4(..) => &IPV4_AND_UDP,
        Encapsulation::Ipv6(_) => &[&GRH[..], &UDP_AFTER_IPV6].concat(),
    };
    checksum(&[0xff; Lrh::SIZE], packet, encapsulation.size(), variant)
}
