// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The settings, buffers and counters of the ports that can run Ethernet.

use std::collections::BTreeSet;
use std::time::Instant;

use hca::connectx::{InterfaceCounter, QpnCalculation, VlanFilter};
use hca::multicast::Member;
use rustc_hash::{FxHashMap, FxHashSet};
use wire::Frame;

use super::buffer::{Arrival, FrameBuffer, Route, Transmission};
use super::roce::RoceTables;
use super::rules::RuleTable;
use super::statistics::Statistics;
use crate::config::{Config, PortType};

/// A standard frame with one VLAN tag.
const DEFAULT_FRAME_SIZE: usize = 1522;

/// What SET_PORT, SET_VLAN_FLTR, SET_MCAST_FLTR and WRITE_MCG have said about received frames.
#[derive(Default)]
pub(crate) struct Filters {
    /// By index.
    pub(crate) macs: Vec<Option<u64>>,
    /// Until there is one, every VLAN passes.
    pub(crate) vlans: Option<VlanFilter>,
    pub(crate) multicast: FxHashSet<u64>,
    pub(crate) filters_multicast: bool,
    /// For A0 steering.
    pub(crate) calculation: Option<QpnCalculation>,
    /// For B0 steering: the QPs of frames that match no entry.
    pub(crate) default_unicast: Vec<Member>,
    pub(crate) default_multicast: Vec<Member>,
}

#[derive(Default)]
pub(crate) struct EthernetPort {
    /// Whether Ethernet is the port's protocol now, not InfiniBand.
    pub(crate) selected: bool,
    /// Whether INIT_PORT has opened it for Ethernet.
    pub(crate) open: bool,
    pub(crate) has_cable: bool,
    pub(crate) has_link: bool,
    /// The link modes that software has allowed, unless it has left them all.
    pub(crate) advertised_modes: Option<u32>,
    /// What [`Self::advertised_modes`] was when the port was opened.
    pub(crate) negotiated_modes: Option<u32>,
    pub(crate) frame_size: usize,
    /// Whether the port holds frames back while a receive queue is empty, and does not drop them.
    pub(crate) sends_pause: bool,
    pub(crate) filters: Filters,
    pub(crate) roce: RoceTables,
    pub(crate) statistics: Statistics,
    pub(crate) outbox: FrameBuffer<Transmission>,
    /// The QPs that wait for room in `outbox`.
    pub(crate) waiting: BTreeSet<u32>,
    pub(crate) inbox: FrameBuffer<Arrival>,
    /// When to look again at the receive queue that the first frame of `inbox` waits for.
    pub(crate) next_poll: Option<Instant>,
}

impl EthernetPort {
    fn new(kind: &PortType) -> Option<Self> {
        kind.can_be_ethernet().then(|| Self {
            selected: !kind.infiniband,
            frame_size: DEFAULT_FRAME_SIZE,
            ..Self::default()
        })
    }

    /// Puts a RoCE packet of the QP `qpn` in the outbox. No WQE says whether to loop it back.
    pub(crate) fn send_roce(&mut self, frame: Frame, qpn: u32) {
        let route = match (frame.is_multicast(), self.has_mac(frame.destination())) {
            (true, _) => Route::Both,
            (false, true) => Route::Loopback,
            (false, false) => Route::Wire,
        };
        // Only acknowledgements can fill it, since nothing holds them back.
        match self.outbox.is_full() {
            true => self.statistics.count_unsent(),
            false => self.outbox.push(Transmission { frame, route, qpn }),
        }
    }

    /// Counts a frame that has left the outbox, and says whether it goes anywhere.
    pub(crate) fn transmit(&mut self, sent: &Transmission) -> bool {
        let is_looped = sent.route == Route::Loopback;
        if sent.frame.size() > self.frame_size {
            self.statistics.count_sent_giant(&sent.frame);
        } else if self.has_link || is_looped && self.open {
            self.statistics.count_sent(&sent.frame, is_looped);
            return true;
        } else {
            self.statistics.count_unsent();
        }
        false
    }

    /// Counts a frame that has come in, and says whether the port takes it.
    pub(crate) fn admit(&mut self, arrival: &Arrival) -> bool {
        let fits = arrival.frame.size() <= self.frame_size;
        if !fits {
            self.statistics.count_received_giant(&arrival.frame);
        } else if arrival.sender.is_none() {
            self.statistics.count_received(&arrival.frame);
        }
        fits
    }

    /// Whether the MAC table has `mac`.
    pub(crate) fn has_mac(&self, mac: u64) -> bool {
        self.filters.macs.contains(&Some(mac))
    }

    /// Puts a frame that is for an Ethernet QP in the inbox, if that has room.
    pub(crate) fn enqueue(&mut self, arrival: Arrival) {
        match self.inbox.is_full() {
            true => self.statistics.count_overflow(),
            false => self.inbox.push(arrival),
        }
    }
}

/// The Ethernet side of an adapter.
pub(crate) struct EthernetPorts {
    ports: Vec<Option<EthernetPort>>,
    /// They hold InfiniBand's multicast groups too, if steering is device-managed.
    pub(crate) rules: RuleTable,
    /// By counter index.
    pub(crate) counters: FxHashMap<u8, InterfaceCounter>,
}

impl EthernetPorts {
    pub(crate) fn new(config: &Config) -> Self {
        let kinds = config.port_types.iter().take(config.ports.into());
        Self {
            ports: kinds.map(EthernetPort::new).collect(),
            rules: RuleTable::default(),
            counters: FxHashMap::default(),
        }
    }

    /// The port with this number, if it can run Ethernet.
    pub(crate) fn port(&self, number: u8) -> Option<&EthernetPort> {
        self.ports
            .get(usize::from(number).wrapping_sub(1))?
            .as_ref()
    }

    pub(crate) fn port_mut(&mut self, number: u8) -> Option<&mut EthernetPort> {
        let port = self.ports.get_mut(usize::from(number).wrapping_sub(1))?;
        port.as_mut()
    }

    /// Sets the UDP port of RoCE v2, which all ports share.
    pub(crate) fn set_roce_udp_port(&mut self, udp_port: u16) {
        for port in self.ports.iter_mut().flatten() {
            port.roce.udp_port = udp_port;
        }
    }

    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let ports = self.ports.iter().flatten();
        ports.filter_map(|port| port.next_poll).min()
    }

    pub(crate) fn count_sent(&mut self, counter_index: u8, frame: &Frame) {
        let counter = self.counters.entry(counter_index).or_default();
        *counter = counter
            .with_tx_frames(counter.tx_frames() + 1)
            .with_tx_bytes(counter.tx_bytes() + frame.size() as u64);
    }

    pub(crate) fn count_received(&mut self, counter_index: u8, frame: &Frame) {
        let counter = self.counters.entry(counter_index).or_default();
        *counter = counter
            .with_rx_frames(counter.rx_frames() + 1)
            .with_rx_bytes(counter.rx_bytes() + frame.size() as u64);
    }
}
