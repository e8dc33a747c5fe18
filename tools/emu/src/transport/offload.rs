// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an adapter does for IPoIB: it fills in and checks checksums, and cuts up TCP segments.
//!
//! A frame is the payload of one datagram: IPoIB's own header, then an IP packet.

use std::ops::Range;

/// Where the IP header starts.
const IP: usize = 4;
const ETHERTYPE_IPV4: u16 = 0x0800;
const ETHERTYPE_IPV6: u16 = 0x86dd;
const IPV4_SIZE: usize = 20;
const IPV4_LENGTH: usize = IP + 2;
const IPV4_ID: usize = IP + 4;
const IPV4_CHECKSUM: usize = IP + 10;
const IPV6_SIZE: usize = 40;
const IPV6_LENGTH: usize = IP + 4;
const TCP: u8 = 6;
const TCP_SIZE: usize = 20;
const TCP_FIN_AND_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;
const UDP: u8 = 17;
const UDP_SIZE: usize = 8;

/// What an adapter finds in a frame that it receives.
#[derive(Clone, Copy, Default)]
pub(crate) struct IpReport {
    pub(crate) ipv4: bool,
    pub(crate) ipv6: bool,
    pub(crate) options: bool,
    pub(crate) fragment: bool,
    pub(crate) tcp: bool,
    pub(crate) udp: bool,
    pub(crate) header_ok: bool,
    /// The header is right, and so is the TCP or UDP checksum.
    pub(crate) all_ok: bool,
}

/// Positions in a frame, all of which lie inside it.
struct Headers {
    ipv4: bool,
    fragment: bool,
    protocol: u8,
    addresses: Range<usize>,
    transport: usize,
}

fn get16(frame: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([frame[at], frame[at + 1]])
}

fn put16(frame: &mut [u8], at: usize, value: u16) {
    frame[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// The Internet checksum, which is 0 for data that includes a correct one.
fn checksum(parts: &[&[u8]]) -> u16 {
    let words = parts.iter().flat_map(|part| part.chunks(2));
    let mut sum: u64 = words
        .map(|word| u64::from(u16::from_be_bytes([word[0], *word.get(1).unwrap_or(&0)])))
        .sum();
    while sum > 0xffff {
        sum = (sum >> 16) + (sum & 0xffff);
    }
    !(sum as u16)
}

impl Headers {
    fn find(frame: &[u8]) -> Option<Self> {
        let ip = frame.get(IP..IP + IPV4_SIZE)?;
        let headers = match (get16(frame, 0), ip[0] >> 4) {
            (ETHERTYPE_IPV4, 4) => Self {
                ipv4: true,
                fragment: get16(ip, 6) & 0x3fff != 0,
                protocol: ip[9],
                addresses: IP + 12..IP + IPV4_SIZE,
                transport: IP + 4 * usize::from(ip[0] & 0xf),
            },
            (ETHERTYPE_IPV6, 6) => Self {
                ipv4: false,
                fragment: false,
                protocol: ip[6],
                addresses: IP + 8..IP + IPV6_SIZE,
                transport: IP + IPV6_SIZE,
            },
            _ => return None,
        };
        (headers.addresses.end..=frame.len())
            .contains(&headers.transport)
            .then_some(headers)
    }

    /// Where the IP header gives a length, and what that should be.
    fn length_field(&self, frame: &[u8]) -> (usize, u16) {
        match self.ipv4 {
            true => (IPV4_LENGTH, (frame.len() - IP) as u16),
            false => (IPV6_LENGTH, (frame.len() - self.transport) as u16),
        }
    }

    /// Where the TCP or UDP checksum is, in a packet that is whole.
    fn transport_checksum_at(&self, frame: &[u8]) -> Option<usize> {
        let (size, offset) = match self.protocol {
            TCP => (TCP_SIZE, 16),
            UDP => (UDP_SIZE, 6),
            _ => return None,
        };
        (!self.fragment && self.transport + size <= frame.len()).then_some(self.transport + offset)
    }

    fn transport_checksum(&self, frame: &[u8]) -> u16 {
        let segment = &frame[self.transport..];
        let length = (segment.len() as u16).to_be_bytes();
        checksum(&[
            &frame[self.addresses.clone()],
            &[0, self.protocol],
            &length,
            segment,
        ])
    }
}

/// Fills in the checksums that are asked for. Anything but IP is left as it is.
pub(super) fn fill_checksums(frame: &mut [u8], ip: bool, transport: bool) {
    let Some(headers) = Headers::find(frame) else {
        return;
    };
    if ip && headers.ipv4 {
        put16(frame, IPV4_CHECKSUM, 0);
        let sum = checksum(&[&frame[IP..headers.transport]]);
        put16(frame, IPV4_CHECKSUM, sum);
    }
    if let Some(at) = headers.transport_checksum_at(frame).filter(|_| transport) {
        put16(frame, at, 0);
        let sum = match headers.transport_checksum(frame) {
            // In UDP, zero means that there is no checksum.
            0 if headers.protocol == UDP => u16::MAX,
            sum => sum,
        };
        put16(frame, at, sum);
    }
}

pub(super) fn inspect(frame: &[u8]) -> IpReport {
    let Some(headers) = Headers::find(frame) else {
        return IpReport::default();
    };
    let (at, length) = headers.length_field(frame);
    let header_ok = get16(frame, at) == length
        && (!headers.ipv4 || checksum(&[&frame[IP..headers.transport]]) == 0);
    let whole = headers.transport_checksum_at(frame).is_some();
    IpReport {
        ipv4: headers.ipv4,
        ipv6: !headers.ipv4,
        options: headers.transport > headers.addresses.end,
        fragment: headers.fragment,
        tcp: whole && headers.protocol == TCP,
        udp: whole && headers.protocol == UDP,
        header_ok,
        all_ok: header_ok && whole && headers.transport_checksum(frame) == 0,
    }
}

/// The place of one frame in a large send.
pub(super) struct Cut {
    pub(super) index: usize,
    /// Of its data, in that of the whole send.
    pub(super) offset: usize,
    pub(super) is_last: bool,
}

/// Adapts the headers of a large send to one of its frames. Returns `None` unless they are TCP's.
pub(super) fn adapt_headers(frame: &mut [u8], cut: &Cut) -> Option<()> {
    let headers = Headers::find(frame).filter(|headers| headers.protocol == TCP)?;
    headers.transport_checksum_at(frame)?;
    let (at, length) = headers.length_field(frame);
    put16(frame, at, length);
    if headers.ipv4 {
        let id = get16(frame, IPV4_ID).wrapping_add(cut.index as u16);
        put16(frame, IPV4_ID, id);
    }

    let tcp = &mut frame[headers.transport..];
    let sequence = u32::from_be_bytes(tcp[4..8].try_into().ok()?);
    tcp[4..8].copy_from_slice(&sequence.wrapping_add(cut.offset as u32).to_be_bytes());
    if cut.index > 0 {
        tcp[13] &= !TCP_CWR;
    }
    if !cut.is_last {
        tcp[13] &= !TCP_FIN_AND_PSH;
    }
    Some(())
}
