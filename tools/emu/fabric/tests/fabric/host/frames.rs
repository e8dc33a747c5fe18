// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ethernet frames for tests. `etherparse` builds those with IP, and their checksums.

use std::net::SocketAddr;

use etherparse::{Ethernet2Header, PacketBuilder, PacketBuilderStep};
use hca::connectx::{mac_to_bytes, BROADCAST_MAC};

pub const BROADCAST: u64 = BROADCAST_MAC;
pub const GROUP: u64 = 0x0100_5e00_0001;
/// The type that IEEE 802 keeps for experiments.
const EXPERIMENT: [u8; 2] = [0x88, 0xb5];

pub fn addressed(to: u64, from: u64, mut frame: Vec<u8>) -> Vec<u8> {
    frame[..12].copy_from_slice([to, from].map(mac_to_bytes).as_flattened());
    frame
}

/// A frame of `length` bytes that is not IP.
pub fn raw(to: u64, from: u64, length: usize) -> Vec<u8> {
    let mut frame: Vec<_> = (0..length).map(|index| index as u8).collect();
    frame[12..14].copy_from_slice(&EXPERIMENT);
    addressed(to, from, frame)
}

/// Inserts an 802.1Q tag.
pub fn tagged(control: u16, mut frame: Vec<u8>) -> Vec<u8> {
    frame.splice(12..12, [[0x81, 0], control.to_be_bytes()].concat());
    frame
}

fn ip(from: &str, to: &str) -> (PacketBuilderStep<etherparse::IpHeaders>, u16, u16) {
    let link: PacketBuilderStep<Ethernet2Header> = PacketBuilder::ethernet2([0; 6], [0; 6]);
    let [from, to] = [from, to].map(|text| text.parse::<SocketAddr>().unwrap());
    let builder = match (from, to) {
        (SocketAddr::V4(from), SocketAddr::V4(to)) => {
            link.ipv4(from.ip().octets(), to.ip().octets(), 64)
        }
        (SocketAddr::V6(from), SocketAddr::V6(to)) => {
            link.ipv6(from.ip().octets(), to.ip().octets(), 64)
        }
        _ => panic!("{from} and {to} differ in their IP version"),
    };
    (builder, from.port(), to.port())
}

/// A segment with the sequence number 1000, in a frame that has yet to be [`addressed`].
pub fn tcp(from: &str, to: &str, data: &[u8]) -> Vec<u8> {
    let ((ip, from, to), mut frame) = (ip(from, to), Vec::new());
    let builder = ip.tcp(from, to, 1000, 512).ack(1).psh();
    builder.write(&mut frame, data).unwrap();
    frame
}

pub fn udp(from: &str, to: &str, data: &[u8]) -> Vec<u8> {
    let ((ip, from, to), mut frame) = (ip(from, to), Vec::new());
    ip.udp(from, to).write(&mut frame, data).unwrap();
    frame
}
