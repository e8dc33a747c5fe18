// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Datagrams on an Ethernet port: the destination of a UD QP's, and the headers of QP1's, to which
//! the adapter adds only the ICRC.

use crate::segment::HeaderWords;
use hca::{
    connectx::{mac_to_bytes, RoceDatagramSegment},
    packet::{self, Bth, Deth, Grh, Ipv4Header, UdpHeader},
    qp::AddressVector,
    wqe::{DatagramSegment, SendFlags},
};

/// The first of the ports from which RoCE v2 is sent.
pub const FIRST_UDP_SOURCE_PORT: u16 = 0xc000;

/// The headers end this many bytes before a word does, because an Ethernet header has 14.
pub const UNUSED_BYTES: u16 = 2;

const VLAN: u16 = 0x8100;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const ROCE_V1: u16 = 0x8915;
const UDP: u8 = 17;

/// The words of [`Datagram`](crate::wqe::Datagram) for the next hop `mac`, in any `vlan`. The service
/// level of `vector` is the priority.
pub fn destination(
    vector: AddressVector,
    mac: u64,
    vlan: Option<u16>,
) -> ([u32; AddressVector::WORDS], [u32; 2]) {
    let priority = vector.service_level() & 7;
    // The adapter knows a multicast by its LID even here. The priority has the field's top bits.
    let is_multicast = mac_to_bytes(mac)[0] & 1 != 0;
    let vector = vector
        .with_source_path_bits(0)
        .with_dlid(u16::from(is_multicast) * packet::FIRST_MULTICAST_LID)
        .with_service_level(priority << 1);
    let segment = RoceDatagramSegment::zeroed()
        .with_datagram(DatagramSegment::zeroed().with_address(vector))
        .with_tagged(vlan.is_some())
        .with_vlan_tag(vlan.map_or(u16::MAX, |vlan| (u16::from(priority) << 13) | vlan))
        .with_destination_mac(mac);
    let [words @ .., _, _, first, second] = *segment.words();
    (words, [first, second])
}

/// The way of one packet.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// The MAC of the next hop.
    pub destination: u64,
    /// The sender's MAC.
    pub source: u64,
    /// The priority and the VLAN, if the frame is tagged.
    pub tag: Option<u16>,
    /// Whether the packet goes in UDP.
    pub is_v2: bool,
    /// The addresses, the traffic class, the flow label and the hop limit. The rest is ignored.
    pub grh: Grh,
}

/// The IPv4 address that a GID stands for, if any.
pub fn ipv4_of(gid: [u8; 16]) -> Option<u32> {
    let gid = u128::from_be_bytes(gid);
    // CAST: The address is the low 32 bits.
    (gid >> 32 == 0xffff).then_some(gid as u32)
}

fn ipv4_header(grh: &Grh, [source, destination]: [u32; 2], length: u16) -> Ipv4Header {
    let header = Ipv4Header::zeroed()
        .with_version(4)
        .with_header_words(Ipv4Header::WORDS as u8)
        .with_type_of_service(grh.traffic_class())
        .with_total_length(length.wrapping_add(Ipv4Header::SIZE as u16))
        .with_dont_fragment(true)
        .with_time_to_live(grh.hop_limit())
        .with_protocol(UDP)
        .with_source(source)
        .with_destination(destination);
    let halves = |word: &u32| (u32::from_be(*word) >> 16) + (u32::from_be(*word) & 0xffff);
    let sum: u32 = header.words().iter().map(halves).sum();
    let sum = (sum >> 16) + (sum & 0xffff);
    // CAST: The last carry is added, and then dropped.
    header.with_checksum(!((sum + (sum >> 16)) as u16))
}

impl Route {
    /// The headers from the GRH or the IP header on, and the type that announces them.
    fn packet_headers(&self, transport: (Bth, Deth), payload: u16) -> (HeaderWords, u16) {
        let overhead = Bth::SIZE + Deth::SIZE + packet::ICRC_SIZE;
        let udp_size = if self.is_v2 { UdpHeader::SIZE } else { 0 };
        let length = payload.wrapping_add((overhead + udp_size) as u16);
        let grh = (self.grh.with_version(packet::GRH_VERSION)).with_payload_length(length);
        let ipv4 = ipv4_of(grh.sgid()).zip(ipv4_of(grh.dgid()));

        let mut headers = HeaderWords::default();
        let ether_type = match (self.is_v2, ipv4) {
            (false, _) => {
                headers.push(grh.with_next_header(packet::GRH_NEXT_IS_BTH).words());
                ROCE_V1
            }
            (true, None) => {
                headers.push(grh.with_next_header(UDP).words());
                IPV6
            }
            (true, Some(addresses)) => {
                headers.push(ipv4_header(&grh, addresses.into(), length).words());
                IPV4
            }
        };
        if self.is_v2 {
            let udp = UdpHeader::zeroed()
                .with_source_port(FIRST_UDP_SOURCE_PORT)
                .with_destination_port(packet::ROCE_V2_PORT)
                .with_length(length);
            headers.push(udp.words());
        }
        headers.push(transport.0.words());
        headers.push(transport.1.words());
        (headers, ether_type)
    }

    /// All headers of a datagram whose `payload` has been padded to a whole number of words.
    pub fn headers(&self, transport: (Bth, Deth), payload: u16) -> HeaderWords {
        let (packet, ether_type) = self.packet_headers(transport, payload);
        let tag = self.tag.map(|control| [VLAN, control]);
        let types = tag.into_iter().flatten().chain([ether_type]);
        let mut bytes = [self.destination, self.source]
            .into_iter()
            .flat_map(mac_to_bytes)
            .chain(types.flat_map(u16::to_be_bytes))
            .chain(packet.words().iter().flat_map(|word| word.to_ne_bytes()))
            .peekable();
        let mut headers = HeaderWords::default();
        while bytes.peek().is_some() {
            let word = core::array::from_fn(|_| bytes.next().unwrap_or(0));
            headers.push(&[u32::from_ne_bytes(word)]);
        }
        headers
    }

    /// The flags of the WQE, from which the adapter learns whether to loop the frame back.
    pub fn flags(&self) -> SendFlags {
        // CAST: The two fields share the address.
        SendFlags::zeroed()
            .with_loopback_mac_high((self.destination >> 32) as u16)
            .with_loopback_mac_low(self.destination as u32)
            .with_bit_0(self.destination == self.source)
    }
}
