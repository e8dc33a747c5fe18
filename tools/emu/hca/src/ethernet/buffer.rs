// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The frames that wait in a port, to leave it or to be written to memory.

use std::collections::VecDeque;

use wire::Frame;

/// Where a frame that a QP has sent is to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Wire,
    /// Back into the port that sent it.
    Loopback,
    Both,
}

/// A frame that a QP has sent.
pub struct Transmission {
    pub frame: Frame,
    pub route: Route,
    pub qpn: u32,
}

/// A frame that a port has taken in.
pub(crate) struct Arrival {
    pub(crate) frame: Frame,
    /// The QP that sent the frame, if it was looped back.
    pub(crate) sender: Option<u32>,
}

impl AsRef<Frame> for Transmission {
    fn as_ref(&self) -> &Frame {
        &self.frame
    }
}

impl AsRef<Frame> for Arrival {
    fn as_ref(&self) -> &Frame {
        &self.frame
    }
}

pub(crate) struct FrameBuffer<T> {
    items: VecDeque<T>,
    bytes: usize,
}

impl<T> Default for FrameBuffer<T> {
    fn default() -> Self {
        Self {
            items: VecDeque::new(),
            bytes: 0,
        }
    }
}

impl<T: AsRef<Frame>> FrameBuffer<T> {
    /// With this many bytes in the buffer, whoever fills it is asked to stop.
    const HIGH_WATER: usize = 256 << 10;
    /// The rest is for the frames that a link with a delay has on their way by then.
    const CAPACITY: usize = 32 << 20;

    pub(crate) fn is_congested(&self) -> bool {
        self.bytes >= Self::HIGH_WATER
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= Self::CAPACITY
    }

    pub(crate) fn front(&self) -> Option<&T> {
        self.items.front()
    }

    pub(crate) fn push(&mut self, item: T) {
        self.bytes += item.as_ref().size();
        self.items.push_back(item);
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let item = self.items.pop_front()?;
        self.bytes -= item.as_ref().size();
        Some(item)
    }
}
