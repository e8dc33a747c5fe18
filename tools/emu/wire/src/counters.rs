// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A port's traffic counters, as performance management shows them.

use hca::mad::{PortCounters, PortCountersExtended};

/// The packets of one burst, leaving out the extended transport headers.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub packets: u64,
    pub words: u64,
    pub multicast: bool,
}

const TRANSMITTED: usize = 0;
const RECEIVED: usize = 1;
/// Bits of [`PortCounters::select`].
const SELECT_SYMBOL_ERRORS: u16 = 1 << 0;
const SELECT_LINK_DOWNED: u16 = 1 << 2;
const SELECT_RECEIVE_ERRORS: u16 = 1 << 3;
const SELECT_RELAY_ERRORS: u16 = 1 << 5;
const SELECT_DISCARDS: u16 = 1 << 6;
const SELECT_TRAFFIC_SHIFT: u32 = 12;

/// Each array has words, packets, unicast and multicast packets, each transmitted then received.
/// That is the order of the bits that select them.
#[derive(Default)]
pub struct Counters {
    basic: [u64; 4],
    extended: [u64; 8],
    symbol_errors: u64,
    pub(crate) link_downed: u64,
    receive_errors: u64,
    relay_errors: u64,
    discards: u64,
}

impl Counters {
    #[inline]
    pub fn transmitted(&mut self, traffic: Traffic) {
        self.add(TRANSMITTED, traffic);
    }

    #[inline]
    pub fn received(&mut self, traffic: Traffic) {
        self.add(RECEIVED, traffic);
    }

    /// Counts a packet that has arrived with a bad CRC.
    pub fn damaged(&mut self) {
        self.symbol_errors += 1;
        self.receive_errors += 1;
    }

    /// Counts what a switch has no route for.
    pub fn unroutable(&mut self, traffic: Traffic) {
        self.relay_errors += traffic.packets;
    }

    /// Counts what could not leave.
    pub fn discarded(&mut self, traffic: Traffic) {
        self.discards += traffic.packets;
    }

    #[inline]
    fn add(&mut self, direction: usize, traffic: Traffic) {
        for counters in [&mut self.basic[..], &mut self.extended] {
            counters[direction] += traffic.words;
            counters[2 + direction] += traffic.packets;
        }
        self.extended[if traffic.multicast { 6 } else { 4 } + direction] += traffic.packets;
    }

    /// Fills in `request`, having cleared the counters that it selects if `clear` is set.
    pub(crate) fn basic(&mut self, request: PortCounters, clear: bool) -> PortCounters {
        let select = if clear { request.select() } else { 0 };
        clear_selected(&mut self.basic, select >> SELECT_TRAFFIC_SHIFT);
        // A counter stops at its largest value.
        let read = |counter: &mut u64, bit| {
            *counter *= u64::from(select & bit == 0);
            u16::try_from(*counter).unwrap_or(u16::MAX)
        };
        let link_downed = read(&mut self.link_downed, SELECT_LINK_DOWNED);
        let counters = self
            .basic
            .map(|count| u32::try_from(count).unwrap_or(u32::MAX));
        PortCounters::zeroed()
            .with_port(request.port())
            .with_select(request.select())
            .with_symbol_errors(read(&mut self.symbol_errors, SELECT_SYMBOL_ERRORS))
            .with_link_downed(link_downed.try_into().unwrap_or(u8::MAX))
            .with_receive_errors(read(&mut self.receive_errors, SELECT_RECEIVE_ERRORS))
            .with_relay_errors(read(&mut self.relay_errors, SELECT_RELAY_ERRORS))
            .with_transmit_discards(read(&mut self.discards, SELECT_DISCARDS))
            .with_transmitted_words(counters[0])
            .with_received_words(counters[1])
            .with_transmitted_packets(counters[2])
            .with_received_packets(counters[3])
    }

    /// Like [`Self::basic`], for the 64-bit counters.
    pub(crate) fn extended(
        &mut self,
        request: PortCountersExtended,
        clear: bool,
    ) -> PortCountersExtended {
        clear_selected(&mut self.extended, if clear { request.select() } else { 0 });
        request
            .with_transmitted_words(self.extended[0])
            .with_received_words(self.extended[1])
            .with_transmitted_packets(self.extended[2])
            .with_received_packets(self.extended[3])
            .with_transmitted_unicast(self.extended[4])
            .with_received_unicast(self.extended[5])
            .with_transmitted_multicast(self.extended[6])
            .with_received_multicast(self.extended[7])
    }
}

fn clear_selected(counters: &mut [u64], select: u16) {
    for (bit, counter) in counters.iter_mut().enumerate() {
        if select & (1 << bit) != 0 {
            *counter = 0;
        }
    }
}
