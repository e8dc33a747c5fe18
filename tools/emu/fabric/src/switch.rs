// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The one Ethernet switch, which joins every Ethernet port of the fabric.
//!
//! It learns addresses, passes VLAN tags through, and keeps no frame for an adapter: while a port
//! that a frame is for is congested, the frame stays with its sender.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use adapter::{Adapter, Route, Transmission};
use rustc_hash::FxHashMap;
use wire::Frame;

use crate::link::{Link, Tap};
use crate::outlet::Outlet;

/// Bounds the memory that a guest can make the address table take.
const MAX_ADDRESSES: usize = 8192;
/// How soon a frame that was held back is tried again, unless something else happens first.
const RETRY: Duration = Duration::from_micros(500);

/// The cable between a port of an adapter and the switch.
pub(crate) struct Attachment {
    pub(crate) adapter: usize,
    pub(crate) port: u8,
    /// The index of the cable in the topology.
    pub(crate) cable: usize,
    /// It carries frames only, and so is not the link that the cable has for InfiniBand.
    pub(crate) link: Link,
    /// The adapter's end of `link`.
    pub(crate) side: usize,
    pub(crate) is_up: bool,
    /// For each end of `link`, until when its rate holds frames back.
    busy_until: [Option<Instant>; 2],
}

/// A port of the switch, by its index among those of its kind.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Port {
    Attachment(usize),
    Outlet(usize),
}

/// A frame on an impaired link.
struct Flight {
    attachment: usize,
    /// The end that the frame has left.
    side: usize,
    frame: Frame,
    damaged: bool,
}

/// What the switch needs of the rest of the fabric.
pub(crate) struct Surroundings<'a> {
    pub(crate) adapters: &'a mut [Adapter],
    pub(crate) now: Instant,
}

#[derive(Default)]
pub(crate) struct Switch {
    pub(crate) attachments: Vec<Attachment>,
    /// Each adapter and port that can run Ethernet but has no cable. It can still loop frames back.
    pub(crate) uncabled: Vec<(usize, u8)>,
    pub(crate) outlets: Vec<Outlet>,
    pub(crate) tap: Option<Tap>,
    /// By VLAN and MAC.
    addresses: FxHashMap<(u16, u64), Port>,
    /// By the time of arrival.
    flights: BTreeMap<(Instant, u64), Flight>,
    serial: u64,
    retry_at: Option<Instant>,
}

fn vlan(frame: &Frame) -> u16 {
    frame.tag().map_or(0, |tag| tag.vlan())
}

impl Switch {
    pub(crate) fn attach(
        &mut self,
        adapter: usize,
        port: u8,
        link: Link,
        (cable, side): (usize, usize),
    ) {
        self.attachments.push(Attachment {
            adapter,
            port,
            cable,
            link,
            side,
            is_up: false,
            busy_until: [None; 2],
        });
    }

    /// A link that goes down loses its frames, and the switch forgets the addresses behind it.
    pub(crate) fn set_link(&mut self, index: usize, is_up: bool, now: Instant) {
        let attachment = &mut self.attachments[index];
        if std::mem::replace(&mut attachment.is_up, is_up) && !is_up {
            attachment.link.empty(now);
            attachment.busy_until = [None; 2];
            self.flights.retain(|_, it| it.attachment != index);
            self.addresses
                .retain(|_, it| *it != Port::Attachment(index));
        }
    }

    pub(crate) fn set_connected(&mut self, outlet: usize, connected: bool) {
        self.outlets[outlet].set_connected(connected);
        self.addresses.retain(|_, it| *it != Port::Outlet(outlet));
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let arrival = self.flights.first_key_value().map(|(key, _)| key.0);
        arrival.into_iter().chain(self.retry_at).min()
    }

    /// The ports by which a frame from `entry` leaves the switch.
    fn exits(&self, entry: Port, frame: &Frame) -> Vec<Port> {
        let known = self.addresses.get(&(vlan(frame), frame.destination()));
        if let Some(&exit) = known.filter(|_| !frame.is_multicast()) {
            return Vec::from_iter((exit != entry).then_some(exit));
        }
        let attachments = (0..self.attachments.len()).filter(|&it| self.attachments[it].is_up);
        let outlets = (0..self.outlets.len()).map(Port::Outlet);
        let all = attachments.map(Port::Attachment).chain(outlets);
        all.filter(|&exit| exit != entry).collect()
    }

    fn is_congested(&self, exit: Port, around: &Surroundings) -> bool {
        match exit {
            Port::Outlet(index) => self.outlets[index].is_congested(around.now),
            Port::Attachment(index) => {
                let it = &self.attachments[index];
                it.busy_until[1 - it.side] > Some(around.now)
                    || around.adapters[it.adapter].is_congested(it.port)
            }
        }
    }

    fn has_room(&self, entry: Port, frame: &Frame, around: &Surroundings) -> bool {
        let mut exits = self.exits(entry, frame).into_iter();
        !exits.any(|exit| self.is_congested(exit, around))
    }

    /// Moves all the frames that can move now, and returns their number and their bytes.
    pub(crate) fn run(&mut self, around: &mut Surroundings) -> (usize, usize) {
        let (mut frames, mut bytes) = (0, 0);
        let mut count = |size| (frames, bytes) = (frames + 1, bytes + size);
        while let Some(size) = self.land(around) {
            count(size);
        }
        self.retry_at = None;
        for index in 0..self.attachments.len() {
            let Attachment { adapter, port, .. } = self.attachments[index];
            while let Some(size) = self.take_from((adapter, port), Some(index), around) {
                count(size);
            }
        }
        for index in 0..self.uncabled.len() {
            while let Some(size) = self.take_from(self.uncabled[index], None, around) {
                count(size);
            }
        }
        // A frame may have had its answer put in an outbox whose turn was over.
        if frames != 0 && self.retry_at.is_none() {
            let mut ports = self.attachments.iter();
            let is_left = ports.any(|it| around.adapters[it.adapter].peek_frame(it.port).is_some());
            self.retry_at = is_left.then_some(around.now);
        }
        (frames, bytes)
    }

    /// Takes the next frame of a port unless it must wait, and returns its size.
    fn take_from(
        &mut self,
        (adapter, port): (usize, u8),
        attachment: Option<usize>,
        around: &mut Surroundings,
    ) -> Option<usize> {
        let Transmission { frame, route, .. } = around.adapters[adapter].peek_frame(port)?;
        let exit = attachment.filter(|&it| self.attachments[it].is_up && *route != Route::Loopback);
        let is_paused = exit.is_some_and(|it| !self.has_room(Port::Attachment(it), frame, around));
        let is_busy = |it: &Attachment| it.busy_until[it.side] > Some(around.now);
        let must_wait = is_paused
            || exit.is_some_and(|it| is_busy(&self.attachments[it]))
            || *route != Route::Wire && around.adapters[adapter].is_congested(port);
        let size = frame.size();
        around.adapters[adapter].set_paused(port, is_paused);
        if must_wait {
            self.retry_at = Some(around.now + RETRY);
            return None;
        }
        if let Some(Transmission { frame, route, qpn }) = around.adapters[adapter].take_frame(port)
        {
            self.show(&frame);
            if route != Route::Wire {
                around.adapters[adapter].receive_frame(port, frame.clone(), Some(qpn));
            }
            if let Some(index) = exit {
                self.cross(index, self.attachments[index].side, frame, around);
            }
        }
        Some(size)
    }

    /// Takes a frame from an outlet, unless it must wait. Says whether it did.
    pub(crate) fn offer(&mut self, outlet: usize, frame: Frame, around: &mut Surroundings) -> bool {
        let has_room = self.has_room(Port::Outlet(outlet), &frame, around);
        if has_room && frame.size() <= Frame::MAX_SIZE {
            self.show(&frame);
            self.forward(Port::Outlet(outlet), frame, around);
        }
        has_room
    }

    fn show(&mut self, frame: &Frame) {
        if let Some(tap) = &mut self.tap {
            tap(&[frame.bytes(), &frame.fcs()].concat());
        }
    }

    /// Puts a frame on the end `side` of a cable.
    fn cross(&mut self, attachment: usize, side: usize, frame: Frame, around: &mut Surroundings) {
        let it = &mut self.attachments[attachment];
        it.link.sent[side] += frame.size() as u64;
        if it.link.is_clear(side) {
            return self.arrive(attachment, side, frame, around);
        }
        let Some(passage) = it.link.admit(side, frame.size(), false, around.now) else {
            return;
        };
        it.busy_until[side] = Some(passage.pause);
        self.serial += 1;
        let flight = Flight {
            attachment,
            side,
            frame,
            damaged: passage.damaged,
        };
        self.flights.insert((passage.arrival, self.serial), flight);
    }

    /// Delivers the next frame whose time has come, and returns its size.
    fn land(&mut self, around: &mut Surroundings) -> Option<usize> {
        let due = self.flights.first_entry();
        let flight = due.filter(|it| it.key().0 <= around.now)?.remove();
        let (it, size) = (
            &mut self.attachments[flight.attachment],
            flight.frame.size(),
        );
        it.link.release(flight.side, size);
        if !flight.damaged {
            self.arrive(flight.attachment, flight.side, flight.frame, around);
        } else if flight.side != it.side {
            around.adapters[it.adapter].receive_damaged_frame(it.port);
        }
        Some(size)
    }

    /// Hands a frame that has left the end `side` of a cable to the other end.
    fn arrive(&mut self, attachment: usize, side: usize, frame: Frame, around: &mut Surroundings) {
        let it = &self.attachments[attachment];
        match side == it.side {
            true => self.forward(Port::Attachment(attachment), frame, around),
            false => around.adapters[it.adapter].receive_frame(it.port, frame, None),
        }
    }

    fn forward(&mut self, entry: Port, frame: Frame, around: &mut Surroundings) {
        if self.addresses.len() == MAX_ADDRESSES {
            self.addresses.clear();
        }
        self.addresses.insert((vlan(&frame), frame.source()), entry);
        let exits = self.exits(entry, &frame);
        let copies = std::iter::repeat_n(frame, exits.len());
        for (exit, frame) in exits.into_iter().zip(copies) {
            match exit {
                Port::Outlet(index) => self.outlets[index].push(frame, around.now),
                Port::Attachment(index) => {
                    let side = 1 - self.attachments[index].side;
                    self.cross(index, side, frame, around);
                }
            }
        }
    }
}
