// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checksum and large send offload for IPoIB.

use hca::{
    connectx::{self as cx, LsoSegment},
    infinihost as ih,
    packet::Grh,
    qp::{AddressVector, Service},
    wqe::{SendFlags, SendOpcode, Syndrome, UNIT},
    Layout,
};

use crate::host::{pair, Chip, Host, Qp, Region};

/// From 192.0.2.1 to 192.0.2.2, with three bytes of data and the right checksums.
const UDP_IPV4: &str = "08000000 4500001f 00014000 4011b6c9 c0000201 c0000202 04d2162e \
                        000b9c71 616263";
const UDP_IPV4_CHECKSUMS: [usize; 2] = [14, 30];
/// The same from fe80::1 to fe80::2.
const UDP_IPV6: &str = "86dd0000 60000000 000b1140 fe800000 00000000 00000000 00000001 \
                        fe800000 00000000 00000000 00000002 04d2162e 000b2371 616263";
/// Headers with the ID 0xffff, the sequence number 2^32 - 1, the flags CWR, ACK, PSH and FIN, and
/// neither a length nor checksums.
pub const TCP_IPV4: &str = "08000000 45000000 ffff4000 40060000 c0000201 c0000202 \
                        04d2162e ffffffff 00000001 50990100 00000000";

pub fn hex(text: &str) -> Vec<u8> {
    let words = text
        .split_whitespace()
        .flat_map(|word| word.as_bytes().chunks(2));
    words
        .map(|pair| u8::from_str_radix(std::str::from_utf8(pair).unwrap(), 16).unwrap())
        .collect()
}

struct Link {
    hosts: [Host; 2],
    from: Qp,
    to: Qp,
    source: Region,
    target: Region,
    address: Vec<u8>,
}

impl Link {
    fn new(config: &str) -> Self {
        let [mut a, mut b] = pair(config);
        let (from, to) = a.connect_to(&mut b, Service::UD);
        Self {
            source: a.register(1),
            target: b.register(4),
            address: a.datagram(AddressVector::zeroed().with_dlid(b.lid()), to.number),
            hosts: [a, b],
            from,
            to,
        }
    }

    /// Sends one request. Returns its status, and each frame that arrives with the receiver's verdict.
    fn send(
        &mut self,
        opcode: SendOpcode,
        offload: bool,
        header: &[u8],
        data: &[u8],
    ) -> (Option<Syndrome>, Vec<(Vec<u8>, bool)>) {
        let [a, b] = &self.hosts;
        (0..4).for_each(|page| b.receive(&mut self.to, &[self.target.local(page << 12, 4096)]));
        a.write(&self.source, 0, data);
        let flags = SendFlags::zeroed()
            .with_signaled(true)
            .with_ip_checksum(offload)
            .with_transport_checksum(offload);
        let entry = self.source.local(0, data.len() as u32).to_bytes();
        let list: &[u8] = if data.is_empty() { &[] } else { &entry };
        a.send_with(
            &mut self.from,
            opcode,
            flags,
            &[&self.address, header, list],
        );

        let frames = b.poll(&mut self.to).into_iter().map(|wc| {
            let start = (wc.slot as usize % 4) * 4096 + Grh::SIZE;
            let right = if b.chip == Chip::ConnectX {
                let cqe = cx::Cqe::read_from(&wc.entry);
                let long_way =
                    cqe.ip_ok() && (cqe.tcp() || cqe.udp()) && cqe.checksum() == u16::MAX;
                assert_eq!(cqe.transport_checksum_ok(), long_way);
                long_way
            } else {
                let cqe = ih::Cqe::read_from(&wc.entry);
                cqe.ip_ok() && cqe.checksum_high() & cqe.checksum_low() == u8::MAX
            };
            (
                b.read(&self.target, start, wc.length as usize - Grh::SIZE),
                right,
            )
        });
        let frames = frames.collect();
        let statuses = a.errors(&mut self.from);
        assert_eq!(statuses.len(), 1);
        (statuses[0], frames)
    }

    fn send_frame(&mut self, offload: bool, frame: &[u8]) -> (Vec<u8>, bool) {
        self.send(SendOpcode::SEND, offload, &[], frame).1.remove(0)
    }
}

pub fn lso(step: u16, headers: &[u8]) -> Vec<u8> {
    let segment = LsoSegment::zeroed()
        .with_segment_size(step)
        .with_header_size(headers.len() as u16);
    let mut bytes = [&segment.to_bytes(), headers].concat();
    bytes.resize(bytes.len().next_multiple_of(UNIT), 0);
    bytes
}

#[test]
fn checksums_are_filled_in_on_request() {
    for chip in ["connectx3", "arbel"] {
        let mut link = Link::new(chip);
        for (text, checksums) in [(UDP_IPV4, &UDP_IPV4_CHECKSUMS[..]), (UDP_IPV6, &[50])] {
            let (right, mut wrong) = (hex(text), hex(text));
            checksums.iter().for_each(|&at| wrong[at] ^= 0x55);
            assert_eq!(link.send_frame(true, &wrong), (right, true));
            assert_eq!(link.send_frame(false, &wrong), (wrong, false));
        }
    }
}

#[test]
fn either_wrong_checksum_is_noticed() {
    for (chip, at) in ["connectx3", "arbel"]
        .into_iter()
        .flat_map(|chip| UDP_IPV4_CHECKSUMS.map(|at| (chip, at)))
    {
        let mut frame = hex(UDP_IPV4);
        frame[at] ^= 1;
        assert!(!Link::new(chip).send_frame(false, &frame).1);
    }
}

#[test]
fn an_adapter_without_offload_neither_fills_nor_checks() {
    for config in ["tavor", "connectx3,checksums=off"] {
        let (mut link, mut frame) = (Link::new(config), hex(UDP_IPV4));
        assert!(!link.send_frame(false, &frame).1);
        frame[UDP_IPV4_CHECKSUMS[0]] ^= 1;
        assert_eq!(link.send_frame(true, &frame).0, frame);
    }
}

#[test]
fn a_frame_that_is_cut_short_is_passed_on_unverified() {
    for frame in [hex(UDP_IPV4), hex(UDP_IPV6), hex(TCP_IPV4)] {
        for length in (0..frame.len()).step_by(3) {
            let (arrived, right) = Link::new("connectx3").send_frame(true, &frame[..length]);
            assert_eq!((arrived.len(), right), (length, false));
        }
    }
}

#[test]
fn a_large_send_becomes_consecutive_tcp_segments() {
    let (headers, data): (_, Vec<u8>) = (
        hex(TCP_IPV4),
        (0..2500).map(|at| (at % 251) as u8).collect(),
    );
    let (status, frames) =
        Link::new("connectx3").send(SendOpcode::LSO, true, &lso(1000, &headers), &data);
    assert_eq!((status, frames.len()), (None, 3));

    // The IP length and ID, the sequence number and the flags.
    let expected = [
        "0410ffff ffffffff 90",
        "04100000 000003e7 10",
        "021c0001 000007cf 19",
    ];
    for (((frame, right), part), expected) in frames.iter().zip(data.chunks(1000)).zip(expected) {
        assert_eq!(
            [&frame[6..10], &frame[28..32], &frame[37..38]].concat(),
            hex(expected)
        );
        assert_eq!((&frame[headers.len()..], *right), (part, true));
    }
}

#[test]
fn a_large_send_needs_the_capability_tcp_headers_and_a_step_that_fits() {
    let tcp = hex(TCP_IPV4);
    let unflagged_big_header = [&tcp[..], &[1; 20]].concat();
    for (config, header, syndrome) in [
        (
            "connectx3,lso=off",
            lso(100, &tcp),
            Syndrome::LOCAL_QP_OPERATION,
        ),
        (
            "connectx3",
            lso(100, &hex(UDP_IPV4)),
            Syndrome::LOCAL_QP_OPERATION,
        ),
        (
            "connectx3",
            lso(100, &unflagged_big_header),
            Syndrome::LOCAL_QP_OPERATION,
        ),
        ("connectx3", lso(0, &tcp), Syndrome::LOCAL_QP_OPERATION),
        ("connectx3", lso(2005, &tcp), Syndrome::LOCAL_LENGTH),
    ] {
        let outcome = Link::new(config).send(SendOpcode::LSO, true, &header, &[0; 300]);
        assert_eq!(outcome, (Some(syndrome), vec![]));
    }
}
