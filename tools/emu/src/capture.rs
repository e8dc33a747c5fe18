// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Records InfiniBand packets and Ethernet frames in a pcap file.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use fabric::Tap;

const MAGIC_FOR_NANOSECONDS: u32 = 0xa1b2_3c4d;
const VERSION: [u16; 2] = [2, 4];
/// The most bytes recorded of a packet, which is more than any has.
const SNAPSHOT_LENGTH: u32 = 0xffff;
/// Wireshark reads InfiniBand from a pcap file only inside Endace's records.
const LINKTYPE_ERF: u32 = 197;
const ERF_HEADER_SIZE: usize = 16;
/// A record's type, and what it has between its header and its packet.
type ErfType = (u8, &'static [u8]);
const ERF_INFINIBAND: ErfType = (21, &[]);
const ERF_ETHERNET: ErfType = (2, &[0; 2]);
const ERF_VARYING_LENGTH: u8 = 0x04;

fn erf_record((kind, padding): ErfType, time: Duration, packet: &[u8]) -> Vec<u8> {
    let fixed_point = (time.as_nanos() << 32) / 1_000_000_000;
    let (whole, lost) = (ERF_HEADER_SIZE + padding.len() + packet.len(), 0);
    let lengths = [whole, lost, packet.len()].map(|count| (count as u16).to_be_bytes());
    [
        &(fixed_point as u64).to_le_bytes()[..],
        &[kind, ERF_VARYING_LENGTH],
        lengths.as_flattened(),
        padding,
        packet,
    ]
    .concat()
}

/// Creates the file, and returns its taps for packets and for frames.
pub fn pcap(path: &Path) -> io::Result<[Tap; 2]> {
    let mut file = File::create(path)?;
    let version = VERSION.map(u16::to_le_bytes);
    let header = [
        &MAGIC_FOR_NANOSECONDS.to_le_bytes()[..],
        version.as_flattened(),
        &[0; 8],
        &SNAPSHOT_LENGTH.to_le_bytes(),
        &LINKTYPE_ERF.to_le_bytes(),
    ];
    file.write_all(&header.concat())?;
    // The two handles share one position in the file.
    Ok([
        tap(file.try_clone()?, ERF_INFINIBAND),
        tap(file, ERF_ETHERNET),
    ])
}

/// Each packet is one write, so that killing the emulator leaves the file whole.
fn tap(file: File, kind: ErfType) -> Tap {
    let mut file = Some(file);
    Box::new(move |packet| {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let packet = &erf_record(kind, time, packet);
        let length = packet.len() as u32;
        let header = [time.as_secs() as u32, time.subsec_nanos(), length, length];
        let record = [header.map(u32::to_le_bytes).as_flattened(), packet].concat();
        if let Some(Err(error)) = file.as_mut().map(|file| file.write_all(&record)) {
            log::error!("the capture ends here: {error}");
            file = None;
        }
    })
}
