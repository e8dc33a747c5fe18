// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A port of the Ethernet switch that leads to something other than an emulated adapter.

use std::time::Instant;

use adapter::PAUSE_LIMIT;
use wire::Frame;

/// With this many bytes waiting, senders are held back.
const HIGH_WATER: usize = 256 << 10;
/// The rest is for the frames that a link with a delay has on their way by then.
const CAPACITY: usize = 16 << 20;

/// A callback that says that an outlet, which was empty, has frames to take. It must not block.
pub type Notifier = Box<dyn FnMut() + Send>;

pub(crate) struct Outlet {
    notify: Notifier,
    connected: bool,
    frames: Vec<Frame>,
    bytes: usize,
    /// When `bytes` reached [`HIGH_WATER`].
    full_since: Option<Instant>,
}

impl Outlet {
    pub(crate) fn new(notify: Notifier) -> Self {
        Self {
            notify,
            connected: false,
            frames: Vec::new(),
            bytes: 0,
            full_since: None,
        }
    }

    pub(crate) fn set_connected(&mut self, connected: bool) {
        self.connected = connected;
        self.take();
    }

    /// Whether senders must wait. A peer that takes nothing for too long loses its frames instead.
    pub(crate) fn is_congested(&self, now: Instant) -> bool {
        self.full_since
            .is_some_and(|since| now < since + PAUSE_LIMIT)
    }

    pub(crate) fn push(&mut self, frame: Frame, now: Instant) {
        let is_stuck = self.full_since.is_some() && !self.is_congested(now);
        if !self.connected || is_stuck || self.bytes >= CAPACITY {
            return;
        }
        if self.frames.is_empty() {
            (self.notify)();
        }
        self.bytes += frame.size();
        self.frames.push(frame);
        if self.bytes >= HIGH_WATER {
            self.full_since.get_or_insert(now);
        }
    }

    pub(crate) fn take(&mut self) -> Vec<Frame> {
        (self.bytes, self.full_since) = (0, None);
        std::mem::take(&mut self.frames)
    }
}
