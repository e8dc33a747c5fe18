// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A cable, and what it does to packets: delay, a rate limit, loss and reordering.

use std::time::{Duration, Instant};

use topology::{Cable, Rate};
use wire::Burst;

/// A sender loses its credits while its packets would wait longer than this to leave.
const SLACK: Duration = Duration::from_millis(1);
/// It also does while the link holds this many bytes.
const HIGH_WATER: usize = 16 << 20;
/// Beyond this, packets are discarded, as when they outlive their time at the head of a queue.
const CAPACITY: usize = 64 << 20;
/// How late a packet is that is reordered.
const HOLD_UP: Duration = Duration::from_millis(1);

/// A callback that is shown each packet from its LRH to its VCRC, or each frame with its FCS.
pub type Tap = Box<dyn FnMut(&[u8]) + Send>;

/// What a link does to each packet, in each direction. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Impairment {
    pub delay: Duration,
    pub bits_per_second: Option<u64>,
    /// The chance that a packet arrives damaged, from 0 to 1.
    pub loss: f64,
    /// The chance that a data packet is held up, so that those behind it overtake it.
    pub reordering: f64,
    /// Chooses which packets those are.
    pub seed: u64,
}

impl Impairment {
    pub fn is_none(&self) -> bool {
        self.delay.is_zero()
            && self.bits_per_second.is_none()
            && self.loss == 0.0
            && self.reordering == 0.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Pulled,
    Down,
    /// Up, but no subnet manager has made it active.
    Init(Rate),
    Active(Rate),
    /// Up, and joined to the Ethernet switch.
    Ethernet,
}

#[derive(Clone, Copy, Debug)]
pub struct LinkStatus {
    pub cable: Cable,
    pub state: LinkState,
    pub impairment: Impairment,
    /// The bytes that each end has sent since the fabric was built.
    pub sent: [u64; 2],
}

/// One direction of a link.
struct Lane {
    random: fastrand::Rng,
    /// When the last data packet will have left, and when it will have arrived.
    free_at: Instant,
    last_arrival: Instant,
    /// The bytes on their way.
    backlog: usize,
}

/// What a link does with one packet.
pub(crate) struct Passage {
    pub(crate) arrival: Instant,
    pub(crate) damaged: bool,
    /// Until when the packet's source must hold back further data.
    pub(crate) pause: Instant,
}

pub(crate) struct Link {
    pub(crate) cable: Cable,
    pub(crate) pulled: bool,
    pub(crate) sent: [u64; 2],
    impairment: Impairment,
    /// Each leaves the end with the same index.
    lanes: [Lane; 2],
}

pub(crate) fn bytes(burst: &Burst) -> usize {
    4 * burst.traffic().words as usize
}

impl Link {
    pub(crate) fn new(cable: Cable, now: Instant) -> Self {
        Self {
            cable,
            pulled: false,
            sent: [0; 2],
            impairment: Impairment::default(),
            lanes: [0, 1].map(|seed| Lane {
                random: fastrand::Rng::with_seed(seed),
                free_at: now,
                last_arrival: now,
                backlog: 0,
            }),
        }
    }

    pub(crate) fn impairment(&self) -> Impairment {
        self.impairment
    }

    pub(crate) fn impair(&mut self, impairment: Impairment) {
        self.impairment = impairment;
        let mut random = fastrand::Rng::with_seed(impairment.seed);
        self.lanes
            .iter_mut()
            .for_each(|lane| lane.random = random.fork());
    }

    /// Whether packets from end `side` cross at once and whole.
    pub(crate) fn is_clear(&self, side: usize) -> bool {
        self.impairment.is_none() && self.lanes[side].backlog == 0
    }

    /// Takes one packet of `bytes`, unless there is no room. [`Self::release`] must follow.
    pub(crate) fn admit(
        &mut self,
        side: usize,
        bytes: usize,
        is_management: bool,
        now: Instant,
    ) -> Option<Passage> {
        let (impairment, lane) = (&self.impairment, &mut self.lanes[side]);
        let mut arrival = now + impairment.delay;
        // VL15 goes before all data.
        if !is_management {
            if lane.backlog >= CAPACITY {
                return None;
            }
            let bits = 8 * bytes as u64;
            let time = impairment
                .bits_per_second
                .map_or(0, |rate| bits * 1_000_000_000 / rate.max(1));
            lane.free_at = lane.free_at.max(now) + Duration::from_nanos(time);
            arrival = lane.last_arrival.max(lane.free_at + impairment.delay);
            lane.last_arrival = arrival;
            if impairment.reordering > 0.0 && lane.random.f64() < impairment.reordering {
                arrival += HOLD_UP;
            }
        }
        lane.backlog += bytes;
        Some(Passage {
            arrival,
            damaged: lane.random.f64() < impairment.loss,
            pause: match lane.backlog {
                HIGH_WATER.. => arrival,
                _ => now + lane.free_at.saturating_duration_since(now + SLACK),
            },
        })
    }

    pub(crate) fn release(&mut self, side: usize, bytes: usize) {
        self.lanes[side].backlog -= bytes;
    }

    /// Forgets the packets on their way, and says whether there were any.
    pub(crate) fn empty(&mut self, now: Instant) -> bool {
        let had_any = self.lanes.iter().any(|lane| lane.backlog > 0);
        for lane in &mut self.lanes {
            (lane.free_at, lane.last_arrival, lane.backlog) = (now, now, 0);
        }
        had_any
    }
}
