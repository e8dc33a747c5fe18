// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an Ethernet port counts.

use std::time::{Duration, Instant};

use hca::connectx::{
    CounterValue, DropCounters, FrameCounter, LengthErrors, PauseCounters, ETHERNET_STATS_SIZE,
    LOOPBACK_CLASS, SIZE_STEPS, UNTAGGED_CLASS,
};
use hca::Layout;
use wire::Frame;

/// The counters that a good frame adds to, in one direction.
struct Direction {
    frames: FrameCounter,
    bytes: FrameCounter,
    broadcast: FrameCounter,
    multicast: FrameCounter,
    unicast: FrameCounter,
    size: fn(u8) -> FrameCounter,
}

const RECEIVED: Direction = Direction {
    frames: FrameCounter::RX_FRAMES,
    bytes: FrameCounter::RX_BYTES,
    broadcast: FrameCounter::RX_BROADCAST,
    multicast: FrameCounter::RX_MULTICAST,
    unicast: FrameCounter::RX_UNICAST,
    size: FrameCounter::rx_size,
};
const SENT: Direction = Direction {
    frames: FrameCounter::TX_FRAMES,
    bytes: FrameCounter::TX_BYTES,
    broadcast: FrameCounter::TX_BROADCAST,
    multicast: FrameCounter::TX_MULTICAST,
    unicast: FrameCounter::TX_UNICAST,
    size: FrameCounter::tx_size,
};

/// How often, and for how long, one direction of a link has been paused.
#[derive(Default)]
pub(crate) struct Pauses {
    since: Option<Instant>,
    begun: u64,
    ended: u64,
    duration: Duration,
}

impl Pauses {
    pub(crate) fn set(&mut self, paused: bool, now: Instant) {
        match (self.since, paused) {
            (None, true) => (self.since, self.begun) = (Some(now), self.begun + 1),
            (Some(since), false) => {
                (self.since, self.ended) = (None, self.ended + 1);
                self.duration += now.saturating_duration_since(since);
            }
            _ => {}
        }
    }
}

pub(crate) struct Statistics {
    /// The output of DUMP_ETH_STATS, which is kept up to date.
    dump: Vec<u8>,
    /// The times that the port has held received frames back.
    pub(crate) pauses_sent: Pauses,
    /// The times that the switch has held the port's own frames back.
    pub(crate) pauses_received: Pauses,
}

impl Default for Statistics {
    fn default() -> Self {
        Self {
            dump: vec![0; ETHERNET_STATS_SIZE],
            pauses_sent: Pauses::default(),
            pauses_received: Pauses::default(),
        }
    }
}

fn class(frame: &Frame) -> usize {
    frame
        .tag()
        .map_or(UNTAGGED_CLASS, |tag| tag.priority().into())
}

impl Statistics {
    pub(crate) fn dump(&self) -> &[u8] {
        &self.dump
    }

    /// One pause frame stands for the start of each pause.
    pub(crate) fn pause_counters(&self) -> PauseCounters {
        let (sent, received) = (&self.pauses_sent, &self.pauses_received);
        PauseCounters::zeroed()
            .with_tx_frames(sent.begun)
            .with_tx_duration(sent.duration.as_micros() as u64)
            .with_tx_transitions(sent.ended)
            .with_rx_frames(received.begun)
            .with_rx_duration(received.duration.as_micros() as u64)
            .with_rx_transitions(received.ended)
    }

    fn change<T: Layout>(&mut self, offset: usize, change: impl FnOnce(T) -> T) {
        let bytes = &mut self.dump[offset..];
        change(T::read_from(bytes)).write_to(bytes);
    }

    fn change_drops(&mut self, change: impl FnOnce(DropCounters) -> DropCounters) {
        self.change(DropCounters::OFFSET, change);
    }

    fn add(&mut self, counter: FrameCounter, class: usize, amount: usize) {
        self.change(counter.offset(class), |it: CounterValue| {
            it.with_value(it.value() + amount as u64)
        });
    }

    fn count_good(&mut self, direction: &Direction, class: usize, frame: &Frame) {
        let kind = match (frame.is_broadcast(), frame.is_multicast()) {
            (true, _) => direction.broadcast,
            (false, true) => direction.multicast,
            (false, false) => direction.unicast,
        };
        let step = SIZE_STEPS.partition_point(|&longest| longest < frame.size());
        for counter in [direction.frames, kind, (direction.size)(step as u8)] {
            self.add(counter, class, 1);
        }
        self.add(direction.bytes, class, frame.size());
    }

    pub(super) fn count_sent(&mut self, frame: &Frame, is_looped: bool) {
        let class = if is_looped {
            LOOPBACK_CLASS
        } else {
            class(frame)
        };
        self.count_good(&SENT, class, frame);
    }

    pub(super) fn count_received(&mut self, frame: &Frame) {
        self.count_good(&RECEIVED, class(frame), frame);
        self.change_drops(|it| it.with_rx_good_frames(it.rx_good_frames().wrapping_add(1)));
    }

    pub(super) fn count_sent_giant(&mut self, frame: &Frame) {
        self.add(FrameCounter::TX_GIANTS, class(frame), 1);
    }

    pub(super) fn count_received_giant(&mut self, frame: &Frame) {
        self.add(FrameCounter::RX_GIANTS, class(frame), 1);
        self.change(LengthErrors::OFFSET, |it: LengthErrors| {
            it.with_too_long(it.too_long() + 1)
        });
        self.count_length_drop();
    }

    /// A frame to send has found no link.
    pub(super) fn count_unsent(&mut self) {
        self.change_drops(|it| it.with_tx_dropped(it.tx_dropped().wrapping_add(1)));
    }

    pub(crate) fn count_length_drop(&mut self) {
        self.change_drops(|it| it.with_rx_length_drops(it.rx_length_drops().wrapping_add(1)));
    }

    pub(crate) fn count_overflow(&mut self) {
        self.change_drops(|it| it.with_rx_overflows(it.rx_overflows().wrapping_add(1)));
    }

    pub(crate) fn count_fcs_error(&mut self) {
        self.change_drops(|it| it.with_rx_fcs_errors(it.rx_fcs_errors().wrapping_add(1)));
    }
}
